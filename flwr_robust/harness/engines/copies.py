"""Copies that stand in for the wire: what one side changes, the other never sees.

An array's bytes are immutable, so copies share them and cost the same for any size of model.
"""

from copy import copy
from typing import Any

from flwr.app import Message, RecordDict

from flwr_robust.harness.engines.flower_internals import make_message


def copy_message(message: Message) -> Message:
    if message.has_error():
        return make_message(copy(message.metadata), error=copy(message.error))
    return make_message(copy(message.metadata), copy_records(message.content))


def copy_records(records: RecordDict) -> RecordDict:
    return RecordDict({name: _copy_record(record) for name, record in records.items()})


def _copy_record(record: Any) -> Any:
    twin = record.copy()
    for key, value in record.items():
        if not isinstance(value, int | float | str | bytes):  # an Array, or a list of scalars
            twin[key] = copy(value)
    return twin
