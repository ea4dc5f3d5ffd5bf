"""Choosing where a client computes."""

import torch

from flwr_robust.errors import SettingsError


def pick_device(device: str | torch.device = "auto") -> torch.device:
    """Return the named device. `auto` is the GPU where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise SettingsError(f"unknown device {device!r}; use auto, cpu or cuda") from error
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise SettingsError("no CUDA device is available; use device auto or cpu")
    return chosen
