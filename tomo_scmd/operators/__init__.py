"""Projection operators: linear maps from volumes to line integrals, and their adjoints."""
