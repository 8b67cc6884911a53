"""Training a network on a stream, by mini-batch Adam."""
