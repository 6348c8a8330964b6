"""Starts containers for the tests, and removes them afterwards."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from .fleet import Fleet, compose
from .solo import Solo


@pytest.fixture(autouse=True, scope="package")
def needs_image() -> None:
    if "IRIS_IMAGE" not in os.environ:
        pytest.skip("run by .ci/compose")


@pytest.fixture(scope="module")
def shared_fleet() -> Iterator[Fleet]:
    """Thirty containers are too slow to make for each test."""
    try:
        yield Fleet()
    finally:
        compose("down", "--volumes", "--timeout", "0")


@pytest.fixture
def fleet(shared_fleet: Fleet) -> Iterator[Fleet]:
    try:
        shared_fleet.wait_until_whole()
        yield shared_fleet
    finally:
        logs = [f"{host}:\n{sidecar.log()}" for host, sidecar in shared_fleet.sidecars.items()]
        print(*logs, sep="\n")
    assert not any("this is a bug" in log for log in logs)


@pytest.fixture
def solo(tmp_path: Path) -> Iterator[Solo]:
    with ExitStack() as cleanup:
        yield Solo(tmp_path, cleanup)
