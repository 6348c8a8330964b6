"""The fleet of docker/compose, and the faults that can befall a host."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conftest import wait_until

from . import REPOSITORY
from .containers import ADMIN, HTTP, WAIT_LIMIT, Container, docker, fetch, run

HOSTS = "abc"
WORKERS = {f"{host}{n}": f"host-{host}.internal:{8000 + n}" for host in HOSTS for n in range(1, 9)}
IN_SERVICE = {"up", "ramping"}
TOKEN = secrets.token_hex()


def compose(*arguments: str) -> str:
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
    program = ["docker", "compose"] if plugin.returncode == 0 else ["docker-compose"]
    # Docker chooses a free port for an empty one.
    ports = {f"{kind}_{host.upper()}": "" for kind in ("HTTP", "ADMIN") for host in HOSTS}
    env = {**os.environ, **ports, "IRIS_SEED": "peers", "IRIS_ADMIN_TOKEN": TOKEN}
    return run(*program, "--file", REPOSITORY / "docker/compose/compose.yaml", *arguments, env=env)


class Fleet:
    """Hosts are named by their letters, so "ab" is two of them."""

    def __init__(self) -> None:
        compose("up", "--detach")
        self.services = {
            found["Config"]["Labels"]["com.docker.compose.service"]: Container(found["Id"])
            for found in json.loads(docker("inspect", *compose("ps", "--quiet").split()))
        }
        self.sidecars = {host: self.services[f"sidecar-{host}"] for host in HOSTS}
        self.find_ports()

    def find_ports(self) -> None:
        self.http = {host: self.services[f"host-{host}"].port(HTTP) for host in HOSTS}
        self.admin = {host: self.services[f"host-{host}"].port(ADMIN) for host in HOSTS}

    def wait_until_whole(self, states: set[str] = IN_SERVICE) -> None:
        ports = self.admin.values()
        wait_until(lambda: all(fetch(port, "/ready")[0] == 200 for port in ports), WAIT_LIMIT)
        self.wait_until_seen(HOSTS, HOSTS, states)

    def wait_until_seen(self, by: str, hosts: str, states: set[str]) -> None:
        wait_until(lambda: {w["state"] for w in self.workers(by, hosts)} <= states, WAIT_LIMIT)

    def ask(self, host: str, route: str) -> Any:
        status, body = fetch(self.admin[host], f"/v1/{route}", {"Authorization": f"Bearer {TOKEN}"})
        assert status == 200, body
        return json.loads(body)

    def workers(self, seen_by: str, hosts: str) -> list[dict[str, Any]]:
        views = [self.ask(host, "workers")["workers"] for host in seen_by]
        return [worker for view in views for worker in view if worker["layer"][-1] in hosts]

    def footprint(self, seen_by: str, tenant: str) -> set[str]:
        shards = self.ask(seen_by, f"tenants/{tenant}")["layers"].values()
        return {name for name, worker in WORKERS.items() if any(worker in s for s in shards)}

    def deliveries(self) -> list[tuple[str, str]]:
        """Each request that a worker has seen: the worker's name, and the request's target."""
        lines = [(name, line) for name in WORKERS for line in self.services[name].log().split("\n")]
        return [(name, line.split()[1]) for name, line in lines if line.startswith(("GET", "POST"))]

    @contextmanager
    def stopped(self, host: str) -> Iterator[None]:
        """Nothing gets time to finish. The address goes last, so peers get resets."""
        names = [name for name in WORKERS if name[0] == host] + [f"sidecar-{host}"]
        programs = [self.services[name].id for name in names]
        holder = self.services[f"host-{host}"].id
        docker("stop", "-t", "0", *programs)
        docker("stop", "-t", "0", holder)
        try:
            yield
        finally:
            docker("start", holder)
            docker("start", *programs)
            self.find_ports()

    @contextmanager
    def cut_off(self, host: str) -> Iterator[None]:
        """Peers get no resets: their connections fall silent. Its own clients still reach it."""
        link = f"{os.environ['COMPOSE_PROJECT_NAME']}_fleet", self.services[f"host-{host}"].id
        docker("network", "disconnect", *link)
        try:
            yield
        finally:
            docker("network", "connect", f"--alias=host-{host}.internal", *link)

    @contextmanager
    def without_own_workers(self, host: str) -> Iterator[None]:
        self.sidecars[host].iris("drain", "--layer", f"host-{host}")
        try:
            yield
        finally:
            self.sidecars[host].iris("undrain", "--layer", f"host-{host}")
