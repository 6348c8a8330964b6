"""Reads the Markdown pages."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import REPOSITORY

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    REPOSITORY / "CONTRIBUTING.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]
FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.M | re.S)


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"


def blocks(*languages: str) -> list[Block]:
    found = []
    for page in PAGES:
        text = page.read_text()
        for match in FENCE.finditer(text):
            found.append(Block(page, text.count("\n", 0, match.start()) + 1, *match.groups()))
    return [block for block in found if block.language in languages]


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def spans(text: str) -> list[str]:
    """What stands between backticks."""
    return [span.replace("\\|", "|") for span in re.findall(r"`([^`]+)`", text)]


def rows(page: Path) -> list[tuple[str, dict[str, str]]]:
    """The rows of all tables, each with the heading above it and its cells by column."""
    found, heading, columns = [], "", list[str]()
    for line in prose(page).splitlines():
        cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        if not line.startswith("|"):
            heading, columns = line if line.startswith("#") else heading, []
        elif not columns:
            columns = cells
        elif not line.startswith("|--"):
            found.append((heading, dict(zip(columns, cells, strict=True))))
    return found
