"""A folder imports only from those that come before it."""

import ast
from pathlib import Path

import pytest

import flwr_robust

LAYERS = [
    "screening",
    "discriminators",
    "protocol",
    "server",
    "client",
    "baselines",
    "harness",
    "report",
    "cli",
]
FORBIDDEN = {"screening": {"flwr", "torch"}, "discriminators": {"flwr"}}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    imported = set()
    for path in (Path(flwr_robust.__file__).parent / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)

    later = tuple(f"flwr_robust.{name}." for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert imported
    assert not [name for name in imported if f"{name}.".startswith(later)]
    assert not {name.split(".")[0] for name in imported} & FORBIDDEN.get(layer, set())
