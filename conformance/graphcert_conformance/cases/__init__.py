"""The generated and the pinned cases of each family."""
