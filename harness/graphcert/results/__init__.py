"""Verdicts, the folder that stores them, and their display."""
