"""Starts containers for the tests, and removes them afterwards."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from .containers import Container, docker, start_router
from .fleet import Fleet, compose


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
def launch(tmp_path: Path) -> Iterator[Callable[..., Container]]:
    """Takes what `start_router` takes after its folder."""
    started: list[Container] = []

    def launch(config: str, *flags: str) -> Container:
        started.append(start_router(tmp_path / f"config{len(started)}", config, *flags))
        return started[-1]

    yield launch
    for container in started:
        print(container.log())
        docker("rm", "--force", "--volumes", container.id)
