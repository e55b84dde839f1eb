"""Failures made small, and stored so that they can be read and replayed."""
