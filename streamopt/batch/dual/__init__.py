"""Dual coordinate ascent, which suits data with about as many columns as rows, or more."""
