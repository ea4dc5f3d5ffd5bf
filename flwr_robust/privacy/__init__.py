"""Differential privacy: accounting, noise, the ledger, and the public schema."""
