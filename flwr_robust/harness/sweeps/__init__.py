"""Grids of simulations: their configs, and running them resumably."""
