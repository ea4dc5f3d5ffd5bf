"""Adapt the pages, which are written to be read in the repository, to the site."""

import posixpath
import re
from typing import Any

import griffe
from mkdocs.structure.pages import Page


def on_page_markdown(markdown: str, *, page: Page, **_: Any) -> str:
    """The site holds only docs/, so a link to any other file becomes that file's path."""

    def spell_out(link: re.Match[str]) -> str:
        path = posixpath.normpath(f"docs/{posixpath.dirname(page.file.src_uri)}/{link[2]}")
        return link[0] if path.startswith("docs/") else f"{link[1]} (`{path}` in the repository)"

    return re.sub(r"\[([^][]+)\]\((\.\./[^)#]*)[^)]*\)", spell_out, markdown)


def on_page_content(html: str, **_: Any) -> str:
    """MkDocs points links at the built pages, but not a notebook's links."""
    return re.sub(r'(href="\.\./[\w-]+)\.md\b', r"\1.html", html)


class ExamplesAsCode(griffe.Extension):
    """Griffe shows a doctest as code only under the heading `Examples:`."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
