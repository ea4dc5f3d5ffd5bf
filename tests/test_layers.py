"""Rooms import only from those above them, and each side loads only what it needs."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import flwr_robust.methods

PACKAGE = Path(flwr_robust.__file__).parent
ROOMS = [
    *("", "privacy", "data", "protocol", "methods", "report", "server", "client", "engines"),
    *("offline", "baselines", "harness", "cli"),
]
"""In order. The first is the modules at the top of the package."""
FACADES = {"flwr_robust", "flwr_robust.legacy"}
"""These only re-export the public names."""

PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """Return all that a module imports, inside functions and for type checking too."""
    found = set()
    for node in ast.walk(ast.parse(PATHS[module].read_bytes())):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in PATHS else node.module for name in names)
    return found


IMPORTS = {module: imports(module) for module in PATHS}


def room(module):
    folder, *rest = PATHS[module].relative_to(PACKAGE).parts
    return ROOMS.index(folder if rest else "")


def loaded_by(modules):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def within(*rooms):
    return [module for module in PATHS if ROOMS[room(module)] in rooms and module not in FACADES]


ANSWERS = [module for module in within("methods") if module.endswith(".answers")]


def test_imports_point_up():
    wrong = [
        (module, other)
        for module in PATHS.keys() - FACADES
        for other in IMPORTS[module] & PATHS.keys()
        if other in FACADES or room(other) > room(module)
    ]
    assert not wrong


def test_there_are_no_import_circles():
    graph = {module: IMPORTS[module] & PATHS.keys() for module in PATHS}
    graph["flwr_robust.harness.datasets"].discard("flwr_robust.harness.pooling")  # on first use
    TopologicalSorter(graph).prepare()


def test_only_one_module_imports_flowers_internals():
    public = {
        *("flwr.app", "flwr.client", "flwr.clientapp", "flwr.common"),
        *("flwr.server", "flwr.server.client_proxy", "flwr.server.criterion"),
        *("flwr.serverapp", "flwr.serverapp.strategy"),
    }
    used = {name for names in IMPORTS.values() for name in names if name.startswith("flwr.")}
    assert used <= public


def test_a_node_loads_no_server_code_scipy_or_pandas():
    loaded = loaded_by([*within("client", "data", "privacy", "protocol"), *ANSWERS])
    assert not loaded & {
        "scipy",
        "pandas",
        "matplotlib",
        "ray",
        *within(*ROOMS[8:], "report", "server"),
    }
    assert not [name for name in loaded & {*within("methods")} if name.endswith(".rounds")]


@pytest.mark.parametrize("side", ["server", "client"])
def test_torch_is_loaded_only_to_answer(side):
    entries = [*flwr_robust.methods.METHODS.values(), "linear.private.rounds"]
    methods = [f"flwr_robust.methods.{entry.split(':')[0]}" for entry in entries]
    assert "torch" not in loaded_by(within(side) + (methods if side == "server" else []))
