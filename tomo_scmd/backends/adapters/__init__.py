"""The projector as a differentiable function of other libraries, imported on first use."""
