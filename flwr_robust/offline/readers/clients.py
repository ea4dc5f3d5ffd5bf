"""From whatever the user has to each client's numbers, or the reason why it has none."""

import codecs
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from flwr_robust.data.inputs import VOCABULARY
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import Inputs
from flwr_robust.data.tables import without_codes
from flwr_robust.errors import DataError, SettingsError, explain
from flwr_robust.offline.agreement import agree
from flwr_robust.offline.readers import partitioners
from flwr_robust.offline.readers.arrays import Arrays, AsSaved, file_name
from flwr_robust.offline.readers.cells import tidy
from flwr_robust.offline.readers.columns import Columns
from flwr_robust.offline.readers.images import Canvas, Images
from flwr_robust.offline.readers.options import ReadOptions, some
from flwr_robust.offline.readers.paths import (
    SURE,
    Central,
    Entry,
    client_entries,
    misnumbered,
    read_central,
    read_entry,
)
from flwr_robust.offline.readers.table import Table
from flwr_robust.offline.readers.table_files import suffix
from flwr_robust.schema import MAX_MAGNITUDE, Array, Description, count_scales
from flwr_robust.verdict import Reason, Task

MAX_CLIENTS = 100_000
BATCH_SIZE = 4096
"""Large batches make tables quick to read. Batches of images are cut down by their size."""

_LAYOUTS: dict[type, Any] = {Arrays: AsSaved, Images: Canvas, Table: Columns}


@dataclass
class ClientFiles:
    """Every client is either in `data` or in `unfit`. `notes` say what was left out."""

    data: dict[str, Arrays] = field(default_factory=dict)
    unfit: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    """What a table's features are called."""
    cells: dict[str, dict[str, Array]] = field(default_factory=dict)
    """Each client's table by column, with the same rows as its `data`."""
    test: Arrays | None = None
    central: bool = False
    """Whether `data` holds one data set that is yet to be split."""
    task: Task | None = None
    """None means classification by default, which screening may still question."""
    inputs: Inputs | None = None


def read_clients(source: str, options: ReadOptions) -> ClientFiles:
    """Read a folder of clients, or a central data set, which `options` may split."""
    if options.client_column and options.partitioner:
        raise SettingsError("Pass --client-column or --partitioner, not both.")
    clients = ClientFiles(inputs=options.inputs)
    try:
        notes: list[str] = []
        central = read_central(source, options, notes)
        clients.notes += [f"In {source}, {note}." for note in notes]
        if central:
            samples = _split(central, options, clients)
        else:
            samples = _read_folder(Path(source).expanduser(), options, clients)
        test, central = central.test if central else None, None  # frees the unsplit table
        if len(samples) > MAX_CLIENTS:
            raise DataError(f"it has {len(samples):,} clients; the limit is {MAX_CLIENTS:,}")
        if options.inputs and not all(isinstance(each, Arrays) for each in samples.values()):
            raise SettingsError("--inputs is for .npz files. Drop it, or save the data as those.")
        layout = _settle(samples, options, clients)
        clients.columns = layout.headings if isinstance(layout, Columns) else []
        if test:
            clients.test = layout.encode(test)[0]
    except DataError as error:
        raise DataError(f"Cannot use {source}: {explain(error).rstrip('.')}.") from error
    return clients


def _read_folder(folder: Path, options: ReadOptions, clients: ClientFiles) -> dict[str, Entry]:
    if options.client_column or options.partitioner:
        raise SettingsError(
            f"{folder} has one entry a client already. Drop --client-column and --partitioner."
        )
    entries, strays = client_entries(folder)
    if strays:
        names = some([file_name(stray) for stray in strays])
        clients.notes.append(f"Skipped, as unlike the clients' entries: {names}")
    formats = Counter(map(suffix, entries.values()))
    samples = {}
    for name, entry in entries.items():
        notes: list[str] = []
        try:
            samples[name] = read_entry(entry, options, notes)
            clients.notes += [f"In {name}, {note}." for note in notes]
        except DataError as error:
            if entry.is_dir() or suffix(entry) in SURE or formats[suffix(entry)] > len(entries) / 2:
                clients.unfit[name] = explain(error)
            else:
                clients.notes.append(f"Skipped {file_name(entry)}: {explain(error)}.")
    _require_one_encoding(samples, options.encoding)
    if options.no_header:
        clients.unfit |= misnumbered(samples)
    return samples


def _require_one_encoding(samples: Mapping[str, Entry], encoding: str) -> None:
    """Raise if one table has a garbled form of another's word, as `bÃ©nin` is of `bénin`."""
    if codecs.lookup(encoding).name.startswith("utf"):  # these refuse what is not theirs
        return
    words = {name: each.accented() for name, each in samples.items() if isinstance(each, Table)}
    sound = sorted(set().union(*words.values()))
    misread = pa.array([word.encode().decode(encoding, "ignore") for word in sound], pa.string())
    meant = dict(zip(tidy(misread).to_pylist(), sound, strict=True))
    for name, own in words.items():
        if garbled := [word for word in own & meant.keys() if meant[word] not in own]:
            raise DataError(
                f"{name} has {min(garbled)!r} where others have {meant[min(garbled)]!r}, so it is "
                f"UTF-8 and not {encoding}; save all the files in one encoding"
            )


def _split(central: Central, options: ReadOptions, clients: ClientFiles) -> dict[str, Entry]:
    if options.client_column:
        rows = partitioners.by_column(central, options.client_column, options, clients.notes)
    elif options.partitioner:
        rows = partitioners.by_partitioner(central, options.partitioner, options)
    else:
        clients.central = True
        return {"the data": central.train}
    parts = {name: central.train.take(indices) for name, indices in rows.items()}
    return {
        n: replace(part, origins=replace(part.origins, taken=None)) for n, part in parts.items()
    }


def _settle(samples: Mapping[str, Entry], options: ReadOptions, clients: ClientFiles) -> Any:
    """Agree on a layout and fill `clients`. Whenever some are unfit, agree again without them."""
    layout = None
    encoded: dict[str, tuple[Arrays, Description, list[str]]] = {}
    while fit := {name: each for name, each in samples.items() if name not in clients.unfit}:
        agreed = _LAYOUTS[type(next(iter(fit.values())))].agree(fit.values(), options)
        if agreed != layout:
            layout, encoded = agreed, {}
        task = agreed.targets.task if isinstance(agreed, Columns) else options.task
        for name in fit.keys() - encoded.keys():
            try:
                arrays, notes = agreed.encode(fit[name])
                encoded[name] = arrays, _describe(arrays, agreed, task, options.inputs), notes
            except DataError as error:
                clients.unfit[name] = explain(error)
        if clients.unfit.keys().isdisjoint(fit):
            schema, misfits = agree({name: encoded[name][1] for name in fit})
            for name, why in misfits.items():
                clients.unfit[name] = _clause(why, encoded[name][0], agreed)
        if clients.unfit.keys().isdisjoint(fit):
            clients.data = {name: encoded[name][0] for name in fit}
            if isinstance(agreed, Columns) and agreed.columns:
                clients.cells = {name: agreed.cells(cast(Table, fit[name])) for name in fit}
            clients.task = task if schema.task == "classification" else schema.task
            clients.notes += agreed.notes
            clients.notes += [f"In {name}, {note}." for name in fit for note in encoded[name][2]]
            return agreed
    reasons = Counter(clients.unfit.values()).most_common(1) or [("it names no client", 0)]
    raise DataError(reasons[0][0])


def _describe(
    arrays: Arrays, layout: object, task: Task | None, inputs: Inputs | None
) -> Description:
    """Outline the data as their node will."""
    shape: tuple[int, ...] = (VOCABULARY,) if arrays.is_text else arrays.x.shape[1:] or (1,)
    if not inputs:  # or else encoding sets the shape
        count_scales(shape if len(shape) != 4 else (shape[0] * shape[1], *shape[2:]))  # or refuses
    if arrays.x.dtype.kind == "f":
        if np.isnan(largest := _largest(arrays.x)):
            largest = _largest(_measured(arrays))
        if not largest <= MAX_MAGNITUDE:
            fault = "are of absurd magnitude" if np.isfinite(largest) else "hold non-finite values"
            raise DataError(f"the data {fault}, {_extreme(arrays, layout)}")
    data = arrays.x, arrays.labels
    return NodeData(data, None, batch_size=BATCH_SIZE, task=task, inputs=inputs).describe()


def _clause(reason: Reason, arrays: Arrays, layout: object) -> str:
    """Reword the schema's reason to read as a client's own, and name the record at fault."""
    record, column = "", reason.details.get("column")
    encoded = arrays.is_text or (isinstance(layout, AsSaved) and layout.inputs)
    if encoded or arrays.labels.ndim > 1:  # no one value is at fault
        column = None
    elif column is not None or reason.details.get("ratio", 0) > 1:
        record = f", {_extreme(arrays, layout, column)}"
    elif "labels" in reason.details:
        odd = np.isin(arrays.labels, reason.details["labels"].split(", "))
        record = f", in {arrays.origins.take(odd)}; correct or delete those records" * any(odd)
    if isinstance(layout, Columns) and column is not None:
        reason = reason.of(column=layout.features[column])
    sentence = str(reason)
    return sentence[0].lower() + sentence[1:].removesuffix(".") + record


def _largest(values: Array) -> float:
    return float(np.maximum(values.max(), -values.min()))


def _measured(arrays: Arrays) -> Array:
    """Return the inputs, with zeros in a table's gaps."""
    if arrays.x.ndim > 2 or not (gaps := np.isnan(values := without_codes(arrays.x))).any():
        return arrays.x
    return np.where(gaps, 0, values)


def _extreme(arrays: Arrays, layout: object, column: int | None = None) -> str:
    """Return words that name the largest value, and where it is."""
    values: Array = _measured(arrays).reshape(len(arrays.x), -1)
    if column is None:
        column = int(np.abs(values).argmax()) % values.shape[1]  # NaN counts as largest
    sample = int(np.abs(values[:, column]).argmax())
    name = f", column {layout.features[column]!r}" if isinstance(layout, Columns) else ""
    where = f"{arrays.origins[sample]}{name}"
    return f"such as {values[sample, column]:.3g} in {where}; correct or delete that record"
