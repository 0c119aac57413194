"""Estimators of beam hardening and metal."""
