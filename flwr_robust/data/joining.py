"""A record's several inputs as one row, with the `Layout` by which it is taken apart again."""

from dataclasses import replace

import numpy as np

from flwr_robust.arrays import to_numpy
from flwr_robust.data.batch import Batch
from flwr_robust.data.inputs import VOCABULARY, encode, kind_of
from flwr_robust.layout import Layout, spread_over
from flwr_robust.schema import Array

_MAIN = "main input"


def joined(batch: Batch, *, words: bool) -> Batch:
    """Join the other inputs to the main one, which is already encoded, as a bag if `words`.

    All texts share one bag of words. An image is scaled by its own values, since only columns
    have agreed scales, and its brightness and contrast become columns.
    """
    fields = {_MAIN: (to_numpy(batch.inputs), words)}
    for name, other in batch.others().items():
        kind = kind_of([other])
        fields[name] = to_numpy(encode(other, kind)), kind == "text"

    names: list[str] = []
    columns: list[Array] = []
    bags, images = [values for values, is_text in fields.values() if is_text], []
    for name, (values, is_text) in fields.items():
        if is_text:
            continue
        if values.ndim > 2:
            flat = values.reshape(len(values), -1).astype(np.float32)
            mean, spread = flat.mean(axis=1, keepdims=True), flat.std(axis=1, keepdims=True)
            images.append(((flat - mean) / (spread + 1e-30), values.shape[1:]))
            values = np.hstack([mean, spread])
        given = batch.layout.columns if name == _MAIN else ()
        names += given or spread_over(name, values.shape[1])
        columns.append(values)

    bag = [np.max(bags, axis=0)] if bags else []
    if not columns:
        return replace(batch, inputs=bag[0], beside={}, attended=None)
    layout = Layout(tuple(names), VOCABULARY * len(bag), tuple(shape for _, shape in images))
    rows = np.hstack([*columns, *bag, *(flat for flat, _ in images)])
    return replace(batch, inputs=rows, layout=layout, beside={}, attended=None)
