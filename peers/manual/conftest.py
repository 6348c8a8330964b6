from collections.abc import Iterator

import pytest

from .sandbox import Sandbox


@pytest.fixture
def sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    # A short name, since Unix sockets go in it.
    sandbox = Sandbox(tmp_path_factory.mktemp("box"))
    yield sandbox
    sandbox.close()
