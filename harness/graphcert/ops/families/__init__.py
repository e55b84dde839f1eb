"""The operator records, one family to a file."""
