"""Runs that write an output: slab plans, checkpoints, executors, and batches of scans."""
