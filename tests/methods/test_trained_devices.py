"""The trained methods under the rules of devices that the tests cannot count on having."""

import numpy as np
import pytest
import torch
from support.nodes import Nodes, shards
from support.pretend_gpu import DEVICE, pretend_gpu
from torch import nn
from torch.overrides import TorchFunctionMode

from flwr_robust import Paper, RobustFedAvg
from flwr_robust.methods.trained.network import Network, class_sums, perceptron, stacked_class_sums


class Recurrent(nn.Module):
    """Keeps cuDNN's rule for recurrent layers."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.rows = nn.LSTM(shape[-1], outputs, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, images):
        if torch.is_grad_enabled() and not self.rows.training:
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        return self.rows(images[:, 0])[0][:, -1]


def test_a_recurrent_discriminator_has_gradients_and_no_dropout():
    def screen():
        nodes = Nodes(shards(6, size=20), discriminator=Recurrent)
        return RobustFedAvg(method=Paper(steps=1), seed=0).screen(nodes).clients

    assert screen() == screen()


class SinglePrecision(TorchFunctionMode):
    """Keeps the rule of Apple's `mps`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if torch.is_tensor(result) and (result.device, result.dtype) == (DEVICE, torch.float64):
            raise TypeError("the MPS framework doesn't support float64")
        return result


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_class_sums_need_no_double_precision_on_the_device():
    with pretend_gpu(), SinglePrecision():
        network = Network.build(perceptron, (3,), 2, "label", 0, DEVICE)
        batch = torch.ones(3, 3).to(DEVICE), torch.tensor([0, 1, 1]).to(DEVICE)
        sums, counts = class_sums(network, network.initial, [batch])
        stacked, _ = stacked_class_sums(network, network.initial, [batch])
    assert counts.tolist() == [1, 2]
    np.testing.assert_allclose(stacked[0], sums)
