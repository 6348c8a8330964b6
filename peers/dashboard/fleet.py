"""Sample workers that are restarted when they die, and clients for them."""

import random
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from conftest import IRIS, Router

RESTART = 1.5
LONGEST_LOAD = 120
LISTENER = """
listeners = [{ address = "127.0.0.1:0" }]
tenancy = { patterns = ["{tenant}.x.test"], dir = "tenants" }
"""


class Fleet:
    def __init__(self, router: Router) -> None:
        self.router = router
        self.workers: dict[str, subprocess.Popen[str]] = {}
        self.threads: list[threading.Thread] = []
        self.closing = threading.Event()
        (router.folder / "tenants").mkdir()

    def add_worker(self, listen: str = "127.0.0.1:0") -> str:
        command = [IRIS, "demo", "worker", "--tethered", "--listen", listen]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert worker.stdout
        address = worker.stdout.readline().removeprefix("listening on ").strip() or listen
        self.workers[address] = worker
        return address

    def start(self, layers: int, size: int, settings: str = LISTENER, pool: str = "") -> None:
        """Workers have ids, so that placement is the same in every run."""
        config = f"{settings}\n[pools.web]\nworker_capacity = 8\n{pool}\n"
        for layer in "abcdefgh"[:layers]:
            workers = [
                f'{{ id = "{layer}{n + 1}", address = "{self.add_worker()}" }}' for n in range(size)
            ]
            config += f"layers.zone-{layer} = [{', '.join(workers)}]\n"
        self.router.start_with(config)
        died: dict[str, float] = {}

        def supervise() -> None:
            for address, worker in list(self.workers.items()):
                now = time.monotonic()
                if worker.poll() is not None and now > died.setdefault(address, now) + RESTART:
                    del died[address]
                    self.add_worker(address)

        self.repeat(supervise, 0.05)

    def repeat(self, action: Callable[[], object], pause: float) -> threading.Event:
        """Until the returned event is set, or the test ends."""
        stop, deadline = threading.Event(), time.monotonic() + LONGEST_LOAD

        def loop() -> None:
            while not (self.closing.wait(pause) or stop.is_set() or time.monotonic() > deadline):
                with suppress(OSError, HTTPException):
                    action()

        self.threads.append(threading.Thread(target=loop))
        self.threads[-1].start()
        return stop

    def browse(self, tenants: list[str], clients: int) -> None:
        """Traffic falls as 1/rank."""
        weights = [1 / rank for rank in range(1, len(tenants) + 1)]

        def visit() -> None:
            tenant = random.choices(tenants, weights)[0]
            self.router.get(f"{tenant}.x.test", f"/?sleep={random.randint(300, 400)}ms")

        for _ in range(clients):
            self.repeat(visit, 0.01)

    def poison(self, tenant: str) -> threading.Event:
        def export() -> None:
            self.router.get(f"{tenant}.x.test", f"/reports/{random.randrange(1000)}/export?crash")

        return self.repeat(export, 0.05)

    def write_tenant(self, name: str, keys: str) -> Path:
        draft = self.router.folder / "draft"
        draft.write_text(keys)
        return draft.rename(self.router.folder / "tenants" / f"{name}.toml")

    def close(self) -> None:
        self.closing.set()
        for thread in self.threads:
            thread.join()
        for worker in self.workers.values():
            worker.kill()
            worker.wait()
