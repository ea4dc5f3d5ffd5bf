"""The schema of files that one process holds, from their exact statistics."""

from collections.abc import Collection, Mapping

import numpy as np

from flwr_robust.errors import DataError
from flwr_robust.labels import ignored_labels, label_misfits, ordered
from flwr_robust.schema import (
    MAX_MAGNITUDE,
    Array,
    Description,
    Schema,
    absurd_magnitude,
    check_classes,
    usual_form,
)
from flwr_robust.verdict import Reason


def agree(descriptions: Mapping[str, Description]) -> tuple[Schema, dict[str, Reason]]:
    """Return the schema of data that one process holds, and why each misfit does not fit it.

    The schema is made from the fitting clients alone, so a misfit has no part in it.
    """
    task, shape, embedding, layout = form = usual_form(descriptions)
    misfits = {node: why for node, client in descriptions.items() if (why := form.other(client))}

    def fitting() -> dict[str, Description]:
        return {n: c.arranged(layout) for n, c in descriptions.items() if n not in misfits}

    centre, scale = _scales(fitting().values())
    for node, client in fitting().items():
        if reason := absurd_magnitude(client, centre, scale):
            misfits[node] = reason
    counts = {node: client.label_counts for node, client in fitting().items()}
    for node, reason in label_misfits(counts, {}).items():
        misfits[node] = descriptions[node].with_example(reason)

    clients = fitting().values()
    if not clients:
        raise DataError("no two clients' data look alike; check that all prepare them the same way")
    ignored = ignored_labels({node: client.labels for node, client in fitting().items()})
    classes = [set(client.labels) - ignored for client in clients]
    labels = set().union(*classes)
    check_classes(len(labels), sum(client.examples for client in clients))
    centre, scale = _scales(clients)
    return Schema(
        shape, ordered(labels), centre, scale, embedding, task=task, layout=layout
    ), misfits


def _scales(clients: Collection[Description]) -> tuple[Array, Array]:
    """Return each column's centre and scale, counting spread both within and between clients."""
    means = np.array([client.mean for client in clients], dtype=float)
    spreads = np.array([client.spread for client in clients], dtype=float)
    empty = np.isnan(means).all(axis=0)
    means[:, empty] = spreads[:, empty] = 0
    centre = np.nanmedian(means, axis=0)
    deviations = np.hypot(spreads, means - centre)
    deviations[deviations <= 1e-12 * np.abs(centre)] = 0  # rounding error on a constant
    scale = np.nanmedian(deviations, axis=0)

    # A column that is constant for most clients takes its scale from the rest, up to a ceiling.
    ceiling = 100 * np.hypot(centre, scale).max() or 1.0
    for column in np.flatnonzero(scale == 0):
        varying = deviations[deviations[:, column] > 0, column]
        scale[column] = min(np.median(varying), ceiling) if varying.size else ceiling / 100
    return centre, np.minimum(scale, MAX_MAGNITUDE)
