"""Running one case on one backend, and judging what comes back."""
