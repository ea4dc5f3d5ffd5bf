"""Simulated federations: data, attacks, training, engines and sweeps."""
