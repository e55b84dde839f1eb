"""Graphs, and one record for each operator: its values, its bound and its gradient."""
