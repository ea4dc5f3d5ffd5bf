"""The apps in clients/ declare what they import."""

import re
import sys
from pathlib import Path

import pytest

PROJECTS = sorted((Path(__file__).parents[2] / "clients").glob("*/pyproject.toml"))


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.parent.name)
def test_an_app_declares_what_it_imports(project):
    code = "\n".join(path.read_text("utf-8") for path in project.parent.glob("*/*.py"))
    imported = set(re.findall(r"^ *(?:from|import) (\w+)", code, flags=re.MULTILINE))
    requirements = project.with_name("requirements.txt").read_text("utf-8")
    declared = set(re.findall(r"(.+)>=", requirements.replace("scikit-learn", "sklearn")))
    assert declared == imported - sys.stdlib_module_names - {"flwr", "flwr_robust"}
