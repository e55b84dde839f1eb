"""Element types, rounding, and intervals of acceptable values with their arithmetic."""
