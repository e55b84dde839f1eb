"""From a failure to its files: its identity, its smallest case, and writing and reading a finding."""
