"""The mathematics of private screening, in which all that a client sends is noisy.

Noise drowns one client's feature sums, but not the federation's. So the sums only serve to
build a classifier, and each client is judged by one count: how often that classifier disagrees
with its labels.
"""
