"""Generators of graphs, programs and histories, and the seeded search that runs them."""
