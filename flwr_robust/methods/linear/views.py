"""A record with several inputs is checked once for each, as if it had only that one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from flwr_robust.arrays import Values, channels_first, library
from flwr_robust.checks import CHECKS, features
from flwr_robust.checks.base import Check
from flwr_robust.layout import Layout
from flwr_robust.schema import Schema, count_scales


@dataclass(frozen=True)
class View:
    """`read` turns standardised rows into inputs of the `schema`. Plain ones need no reading."""

    schema: Schema
    read: Callable[[Values], Values] | None = None


@lru_cache(maxsize=4)
def views_of(schema: Schema) -> dict[str, View]:
    """Return the views by the suffix that their checks' names get.

    The table's view has the images' content after its columns. A trigger in a column thus shows
    even where only the images tell the classes apart.
    """
    layout = schema.layout
    if not layout.words and not layout.images:
        return {"": View(schema)}

    def view(shape: tuple[int, ...], own: Layout, read: Callable[[Values], Values]) -> View:
        ones = np.ones(count_scales(shape, own))
        return View(replace(schema, shape=shape, centre=0 * ones, scale=ones, layout=own), read)

    def image(rows: Values, number: int) -> Values:
        return channels_first(layout.parts(rows)[2 + number])

    def table(rows: Values) -> Values:
        contents = (features.content(image(rows, n)) for n in range(len(layout.images)))
        return library(rows).concatenate([layout.parts(rows)[0], *contents], axis=1)

    contents = tuple((1, features.content_width(shape)) for shape in layout.images)
    joint = Layout(layout.columns, images=contents)
    views = {"": view((joint.width,), joint, table)}
    if layout.words:
        views["@words"] = view((layout.words,), Layout(), lambda rows: layout.parts(rows)[1])
    for number, shape in enumerate(layout.images):
        views[f"@image{number}"] = view(shape, Layout(), partial(image, number=number))
    return views


def checks_for(schema: Schema, *, private: bool) -> dict[str, Check]:
    """Return each check that applies to a view, under its name with that view's suffix."""
    return {
        name + suffix: check
        for suffix, view in views_of(schema).items()
        for name, check in CHECKS.items()
        if check.applies(view.schema, private=private)
    }


def schema_for(name: str, schema: Schema) -> Schema:
    """Return the schema as the check of this name sees it."""
    return views_of(schema)[split(name)[1]].schema


def split(name: str) -> tuple[str, str]:
    """Return a check's own name, and its view's suffix."""
    check, at, view = name.partition("@")
    return check, at + view
