"""Failing cases and users' models: reading them, making them small, and writing them as findings."""
