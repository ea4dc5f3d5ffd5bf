"""A PyTorch model with BatchNorm, on Flower's Message API."""
