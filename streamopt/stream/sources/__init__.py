"""Where records come from, and how to go on from a position."""
