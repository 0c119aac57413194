"""Generate the training set of the refinement network, and train it: python -m training."""
