"""Logistic regression in NumPy, with NumPyClient and server_fn."""
