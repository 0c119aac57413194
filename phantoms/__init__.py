"""Phantom definitions, installed as `tomo_scmd_phantoms`. docs/simulation.md has the format."""
