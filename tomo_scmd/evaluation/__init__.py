"""Comparisons of methods, the paper's experiment and the demo."""
