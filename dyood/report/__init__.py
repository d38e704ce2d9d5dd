"""Comparisons of methods, and reports on a graph's shift."""
