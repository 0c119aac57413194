"""Phantoms, simulated measurements and image quality metrics."""
