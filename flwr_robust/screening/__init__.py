"""The mathematics of screening: arrays in, verdict out. No Flower, no torch."""
