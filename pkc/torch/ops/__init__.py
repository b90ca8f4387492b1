"""The differentiable functions, their modules and the optimizer."""
