"""Restore the detail that the regularizer removed, from the residual. See docs/method.md."""
