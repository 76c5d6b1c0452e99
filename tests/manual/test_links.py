"""The manual's relative links lead to files and headings that exist."""

import re
from collections import Counter

import pytest
from manual.pages import FENCED, PAGES
from places import ROOT

LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings. A repeated heading gets a number."""
    slugs = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in HEADING.findall(prose(page)))
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def broken_links(page):
    broken = []
    for link in LINK.findall(prose(page)):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_missing_file_and_missing_heading_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Run `it`, now\n[a](#run-it-now) [b](page.md#gone) [c](gone.md) [d](https://example.com)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]


def test_readme_links_to_every_page():
    linked = {ROOT / link for link in LINK.findall(prose(ROOT / "README.md"))}
    assert set((ROOT / "docs").glob("*.md")) - linked == set()
