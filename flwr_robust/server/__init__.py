"""The strategies for both Flower APIs, over one transport-free core."""
