"""Every public name documents its arguments, and has an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ["", ".legacy", ".extend", ".baselines", ".harness", ".harness.engines"]
PUBLIC = {f"flwr_robust{p}": import_module(f"flwr_robust{p}").__all__ for p in PACKAGES}
PUBLIC["flwr_robust.harness.bounds"] = ["lower_bound", "upper_rate"]
PATHS = [f"{module}.{name}" for module, names in PUBLIC.items() for name in names]


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


CALLABLES = [p for p in PATHS if inspect.isclass(resolve(p)) or inspect.isfunction(resolve(p))]


def undocumented(thing):
    """The arguments that have no entry under `Args:` or `Attributes:`.

    The strategies share their options, which only `Screened` has to list.
    """
    if inspect.isclass(thing) and issubclass(thing, Exception) and "__init__" not in vars(thing):
        return []
    docstring = inspect.cleandoc(thing.__doc__ or "") + "\n"
    sections = re.findall(r"^(?:Args|Attributes):\n((?:(?: .*)?\n)+)", docstring, re.MULTILINE)
    documented = re.findall(r"^    \**(\w+)(?: \(.*?\))?:", "".join(sections), re.MULTILINE)
    if re.search(r"every option of `(flwr_robust\.)?Screened`", docstring):
        documented += inspect.signature(resolve("flwr_robust.Screened")).parameters
    parameters = inspect.signature(thing).parameters.values()
    # What `*args` and `**options` take is documented by name, or where they are passed on.
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [name for name in named if name not in {*documented, "self", "cls"}]


@pytest.mark.parametrize("path", CALLABLES)
def test_a_public_name_documents_its_arguments_and_has_an_example(path):
    thing = resolve(path)
    assert not undocumented(thing)
    assert re.search(r"^ *Example:\n.*>>> ", thing.__doc__ or "", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("module", PUBLIC)
def test_the_examples_run(module, tmp_path, monkeypatch):
    """In a process of their own, since some register a check or a method for good."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    paths = [path for path in CALLABLES if path.rpartition(".")[0] == module]
    command = [sys.executable, __file__, *paths]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout) >= len(paths)


def test_the_manual_lists_every_public_name():
    reference, api = ((ROOT / "docs" / p).read_text("utf-8") for p in ("reference.md", "api.md"))
    assert not [p for p in PATHS if not re.search(rf"[`.]{p.split('.')[-1]}\b", reference)]
    shown = re.findall(r"^::: (\S+)", api, re.MULTILINE)
    assert sorted(shown) == sorted(p for p in PATHS if not inspect.ismodule(resolve(p)))


if __name__ == "__main__":
    runner = doctest.DocTestRunner()
    for path in sys.argv[1:]:
        for test in doctest.DocTestFinder().find(resolve(path), path, globs={}):
            runner.run(test)
    print(runner.tries)
    sys.exit(runner.failures > 0)
