"""Estimators of scan parameters, such as the rotation center, air offset and noise level."""
