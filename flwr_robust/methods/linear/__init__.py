"""The default method: a linear discriminator on frozen features."""
