"""One router under the image's default command, and a worker that it must find by name."""

import os
from contextlib import ExitStack
from pathlib import Path

from conftest import wait_until

from .containers import ADMIN, HTTP, WAIT_LIMIT, Container, docker, fetch, label, start

CONFIG = """
seed = "peers"
admin.address = "0.0.0.0:9901"
listeners = [{ address = "0.0.0.0:8080" }]
tenancy.patterns = ["{tenant}.example.test"]
# So that no test can pass because a drain ran out.
timeouts.drain = "1h"

[pools.web]
worker_capacity = 8
layers.only = ["worker.internal:8001"]
"""


class Solo:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        folder.chmod(0o755)
        self.configure(CONFIG)
        self.network = f"{os.environ['COMPOSE_PROJECT_NAME']}_solo"
        docker("network", "create", label(), self.network)
        cleanup.callback(docker, "network", "rm", self.network)

        command = "demo worker --name worker --listen 0.0.0.0:8001 --log"
        self.worker = self.start("--network-alias=worker.internal", command=command)
        wait_until(lambda: "listening" in self.worker.log(), WAIT_LIMIT)
        ports = [f"--publish=127.0.0.1::{port}" for port in (HTTP, ADMIN)]
        self.router = self.start(
            *ports, f"--volume={folder}:/etc/iris:ro", "--volume=/var/lib/iris"
        )
        self.wait_until_ready()

    def configure(self, text: str) -> None:
        draft = self.folder / "draft"
        draft.write_text(text)
        draft.chmod(0o644)
        draft.replace(self.folder / "iris.toml")

    def start(self, *flags: str, command: str = "") -> Container:
        # Docker would otherwise ask outside resolvers for a name that it does not know.
        container = start(f"--network={self.network}", "--dns=127.0.0.1", *flags, command=command)
        self.cleanup.callback(docker, "rm", "--force", "--volumes", container.id)
        self.cleanup.callback(lambda: print(container.log()))
        return container

    def wait_until_ready(self) -> None:
        self.http, self.admin = self.router.port(HTTP), self.router.port(ADMIN)
        wait_until(lambda: fetch(self.admin, "/ready")[0] == 200, WAIT_LIMIT)

    def get(self, path: str = "/", tenant: str = "acme") -> int:
        return fetch(self.http, path, {"Host": f"{tenant}.example.test"})[0]
