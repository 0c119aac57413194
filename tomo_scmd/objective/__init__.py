"""Components of the optimization problem: losses, regularizers and mirror maps."""
