"""From a file to a corrected `Scan`, by the ordered list of steps in `steps`."""
