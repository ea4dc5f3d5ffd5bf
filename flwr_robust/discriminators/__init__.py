"""What a client computes on its own data, in torch, on its device. No Flower."""
