"""Logistic regression on handwritten digits, with no defence."""
