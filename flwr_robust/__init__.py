"""Defend Flower federations against data poisoning."""
