"""The `paper` and `neural` methods, which train a discriminator by federated ascent."""
