"""The compiler. Each pass is a function that changes a module."""
