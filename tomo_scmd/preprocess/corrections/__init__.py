"""Detection and correction of detector defects, phase fringes and frame misalignment."""
