"""Estimators and corrections that operate on arrays before reconstruction."""
