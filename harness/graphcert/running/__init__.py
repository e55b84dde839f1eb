"""Putting requirements to backends."""
