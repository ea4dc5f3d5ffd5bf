"""The client side of screening, for both Flower APIs."""
