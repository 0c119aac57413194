"""Numba kernels of the native back end. `tomo_scmd.cuda` holds their GPU counterparts."""
