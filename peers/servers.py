"""Real application servers behind the router."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPException

import pytest

from conftest import REPOSITORY, ask, wait_until

DRILL_APPS = REPOSITORY / "loadtest/apps"
GUNICORN = f"{sys.executable} -m gunicorn --bind 127.0.0.1:PORT"
SERVERS = {
    "sync": (f"{GUNICORN} app:wsgi", 1),
    "threaded": (f"{GUNICORN} --threads 4 app:wsgi", 4),
    "prefork": (f"{GUNICORN} --workers 2 app:wsgi", 2),
    "uvicorn": (f"{sys.executable} -m uvicorn --port PORT --lifespan off --workers 2 app:asgi", 64),
    "node": ("node cluster.js 127.0.0.1 PORT", 64),
}


def answers(port: int) -> bool:
    with suppress(OSError, HTTPException):
        return ask(port, "GET", "/", {}).status > 0
    return False


@pytest.fixture
def serve(router):
    """Starts four servers and the router. The first may have a command of its own."""
    processes = []

    def start(command, slots, folder=DRILL_APPS, first=None, keys=""):
        ports = []
        for n in range(4):
            with socket.create_server(("127.0.0.1", 0)) as spare:
                ports.append(spare.getsockname()[1])
            words = (first if first and n == 0 else command).replace("PORT", str(ports[-1])).split()
            env = os.environ | {"HOME": str(router.folder), "WORKER": str(n), "SERVICE": "2ms"}
            env["PYTHONDONTWRITEBYTECODE"] = "1"
            with (router.folder / "workers.log").open("a") as log:
                processes.append(
                    subprocess.Popen(
                        words, cwd=folder, env=env, stdout=log, stderr=log, process_group=0
                    )
                )
            wait_until(lambda: answers(ports[-1]))
        addresses = [f"127.0.0.1:{port}" for port in ports]
        layers = f"layers.a = {addresses[:2]}\nlayers.b = {addresses[2:]}"
        capacity = f"worker_capacity = {slots}" if slots else ""
        router.start(f"{capacity}\n{keys}\n{layers}")

    yield start
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
