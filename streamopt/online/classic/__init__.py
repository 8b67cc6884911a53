"""SGD, momentum, AdaGrad, Adam and FTRL, in one loop."""
