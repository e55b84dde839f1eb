"""The machine that runs a compiled module."""
