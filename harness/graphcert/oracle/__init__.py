"""What is acceptable: bounds for graphs, the judge, the training equations, and statistical checks."""
