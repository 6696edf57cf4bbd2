"""Every relative link in the README and the docs leads to a file, and to a heading in it if it names one."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them, which numbers a heading that is repeated."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose_of(page))
    names = [re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{before}" if (before := names[:at].count(name)) else name for at, name in enumerate(names)}


def broken_links(page):
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `auto` learner, in short\n```\n# Comment\n```\n"
        "[a](#the-auto-learner-in-short) [b](page.md#comment) [c](gone.md) [d](https://example.com/gone.md)\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.md"]
