"""troubleshooting.md against the router's table of reasons."""

import re

from . import REPOSITORY
from .pages import rows

ROWS = [row for _, row in rows(REPOSITORY / "docs/troubleshooting.md")]
STATUSES = {row["Reason"].strip("`"): row["Status"] for row in ROWS}
# The table has a status for these too, but the connection is closed without it.
UNANSWERED = {"bad_proxy_header", "client_left", "handshake_failed"}


def sources(name: str) -> str:
    return "".join(file.read_text() for file in REPOSITORY.glob(f"iris/**/src/**/{name}"))


def reasons() -> dict[str, str]:
    """Each reason's name and status."""
    found = dict(re.findall(r'\(\s*"(\w+)",\s*(\d{3}),', sources("reason.rs")))
    assert len(found) > 30, "the table of reasons has moved, or changed its form"
    return found


def test_every_reason_is_on_the_page_with_its_status() -> None:
    expected = reasons() | dict.fromkeys(UNANSWERED, "none")
    assert {name: STATUSES.get(name, "").split(" or ")[0] for name in expected} == expected


def test_the_page_has_no_reason_that_the_router_lacks() -> None:
    source = sources("*.rs")
    assert [name for name in STATUSES if f'"{name}"' not in source] == []


def test_each_reason_has_one_row_with_a_meaning_and_a_remedy() -> None:
    assert len(ROWS) == len(STATUSES)
    assert [row["Reason"] for row in ROWS if not (row["Meaning"] and row["Remedy"])] == []
