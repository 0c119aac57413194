"""Kernels for NVIDIA GPUs. Importing this package registers them with the dispatch functions."""

from tomo_scmd.cuda import cone, devices, headers, projection, tgv, transfers, tv, vectors

__all__ = ["cone", "devices", "headers", "projection", "tgv", "transfers", "tv", "vectors"]
