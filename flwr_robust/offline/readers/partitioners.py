"""Splitting a central data set among clients: by a column, or with a Flower partitioner."""

import ast
import copy
import inspect
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from flwr_robust.errors import SettingsError, explain
from flwr_robust.offline.readers.options import ReadOptions, some
from flwr_robust.offline.readers.paths import Central
from flwr_robust.options import look_up, unknown
from flwr_robust.schema import Array

EXAMPLE = "'dirichlet(num_partitions=20, alpha=0.5)'"

_ROW = "__row__"


def by_column(data: Central, name: str, options: ReadOptions, notes: list[str]) -> dict[str, Array]:
    """Return each client's rows, under the commonest spelling of its name."""
    owners = pd.Series(data.column(name, options, "--client-column"), dtype=object)
    clients = {}
    for key, rows in owners.groupby(owners.str.casefold()).indices.items():
        usual, *others = (each for each, _ in Counter(owners.to_numpy()[rows]).most_common())
        if not key or (len(rows) == 1 and not data.train.labels[rows[0]]):  # or a footer
            notes.append(f"Rows that name no client are left out: {data.train.origins.take(rows)}.")
            continue
        if others:
            notes.append(f"The client {usual} includes the rows of {some(others)}.")
        clients[usual] = rows
    return dict(sorted(clients.items()))


def by_partitioner(data: Central, recipe: str, options: ReadOptions) -> dict[str, Array]:
    """Return each partition's rows. The partitioner sees only their numbers and one column."""
    import datasets

    datasets.disable_progress_bars()
    partitioner = _build(recipe, options.label_column)
    # Flower's partitioners do not publish the column that they split by.
    column = getattr(partitioner, "_partition_by", options.label_column)
    values = data.column(column, options, "partition_by")
    if values.dtype.kind != "f":  # some partitioners need classes that count from zero
        values = np.unique(values, return_inverse=True)[1]
    rows = datasets.Dataset.from_dict({_ROW: np.arange(len(values)), column: values})
    try:
        partitioner.dataset = rows.shuffle(seed=42)  # as FederatedDataset does
        partitions = map(partitioner.load_partition, range(partitioner.num_partitions))
        return {
            str(number): np.asarray(partition.with_format("arrow")[:][_ROW], dtype=np.int64)
            for number, partition in enumerate(partitions)
        }
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise SettingsError(f"{recipe} cannot split these data: {explain(error)}") from error


def _build(recipe: str, label_column: str) -> Any:
    """Make `name(option=literal, ...)`, or copy the user's own instance, `module:attribute`."""
    from flwr_datasets import partitioner as flower

    if ":" in recipe and "(" not in recipe:
        own = look_up("partitioner", recipe, dict[str, object]())
        if not isinstance(own, flower.Partitioner):
            raise SettingsError(f"{recipe} is not a partitioner. Name an instance of one.")
        return copy.deepcopy(own)  # it accepts a data set only once
    try:
        call: Any = ast.parse(recipe.strip(), mode="eval").body
        name, positional = call.func.id, [ast.literal_eval(value) for value in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (AttributeError, SyntaxError, ValueError):
        raise SettingsError(f"Cannot read the partitioner {recipe!r}. Write {EXAMPLE}.") from None

    known = {_short(each): getattr(flower, each) for each in flower.__all__ if _short(each)}
    if _short(name) not in known:
        raise unknown("partitioner", name, known)
    if _short(name).startswith("vertical"):
        raise SettingsError(f"{name} splits columns, but screening compares rows. Try {EXAMPLE}.")
    signature = inspect.signature(known[_short(name)])
    try:
        given = signature.bind_partial(*positional, **keywords).arguments
        if "partition_by" in signature.parameters:
            given.setdefault("partition_by", label_column)
        if "distribution_array" in given:
            given["distribution_array"] = np.array(given["distribution_array"])
        return known[_short(name)](**given)
    except (TypeError, ValueError) as error:
        takes = ", ".join(signature.parameters)
        raise SettingsError(f"{recipe}: {explain(error)}. It takes {takes}.") from error


def _short(name: str) -> str:
    return name.lower().replace("_", "").removesuffix("partitioner")
