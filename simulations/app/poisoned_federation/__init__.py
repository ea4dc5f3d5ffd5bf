"""The simulation harness as a Flower App."""
