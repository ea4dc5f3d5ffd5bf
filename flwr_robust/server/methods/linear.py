"""The default method: a linear discriminator on frozen features."""

from flwr_robust.server.methods.base import AdmittingMethod


class Linear(AdmittingMethod):
    name = "linear"
