"""Certifying a device that has no link to the harness, from cases that are carried to it and back."""
