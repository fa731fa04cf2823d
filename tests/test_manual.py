"""The manual's links lead somewhere, and the README leads to every page."""

import re
import runpy
from pathlib import Path

import pytest

from rnnlm_jax.cli.commands import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_target(page):
    broken = [
        (f, anchor) for f, anchor in links(page) if not f.exists() or (anchor and anchor not in anchors(f))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_the_tables_of_keys_are_up_to_date():
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert runpy.run_path(str(ROOT / "docs/key_tables.py"))["with_tables"](page) == page, (
        "python docs/key_tables.py"
    )
    assert re.findall(r"<!-- keys of (\w+)", page) == [name for name in COMMANDS if name != "compat"]
