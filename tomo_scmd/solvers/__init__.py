"""The SCMD solver and its components, FBP, and the classical iterative methods."""
