"""From the bytes of files and streams to Tables."""
