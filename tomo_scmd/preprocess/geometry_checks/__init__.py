"""Check the angles and the center against the fit of a coarse reconstruction."""
