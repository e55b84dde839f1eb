"""Estimates of how far rounding can move a result, for where proven bounds are too loose to show a gross error."""
