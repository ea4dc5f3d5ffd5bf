"""The manual builds as a site, in which every link leads somewhere."""

import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from bs4 import BeautifulSoup

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.xdist_group("site")  # so that it is built once


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {
        path: BeautifulSoup(path.read_text("utf-8"), "html.parser").article
        for path in site.rglob("*.html")
    }


def page(pages, name):
    [found] = [article for path, article in pages.items() if path.stem == name]
    return found


def test_links_lead_to_files_of_the_site(pages):
    for path, article in pages.items():
        for link in (urlsplit(a["href"]) for a in article.select("a[href]")):
            assert link.scheme or (path.parent / link.path).exists(), f"{path.name}: {link.path}"


def test_a_link_to_the_repository_becomes_its_path(pages):
    assert "changelog (CHANGELOG.md in the repository)" in page(pages, "reference").text


def test_no_table_is_left_as_text(pages):
    for path, article in pages.items():
        assert "| ---" not in article.text, path.name


def test_the_api_page_shows_arguments_and_examples_from_the_docstrings(pages):
    screenable = page(pages, "api").find(id="flwr_robust.screenable").parent
    assert "min_class_count" in screenable.select_one(".doc-contents").text
    assert any(">>>" in block.text for block in screenable.select("pre"))


def test_the_notebook_shows_its_pictures(pages):
    assert len(page(pages, "compare-defences").select("img")) == 3
