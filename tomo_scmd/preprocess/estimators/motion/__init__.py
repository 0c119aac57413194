"""Estimators of per-view shifts."""
