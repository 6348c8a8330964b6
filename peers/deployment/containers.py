"""Docker's command line, for containers of the image under test."""

import http.client
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Docker takes its time on a busy machine. This only ends a run that is stuck.
WAIT_LIMIT = 120
HTTP, ADMIN = 8080, 9901


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=WAIT_LIMIT)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def docker(*arguments: str) -> str:
    return run("docker", *arguments).strip()


def connect(port: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", port, timeout=WAIT_LIMIT)


def fetch(port: int, path: str, headers: dict[str, str] | None = None) -> tuple[int, str]:
    """The status is 0 if nothing answers."""
    connection = connect(port)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()
    except ConnectionError:
        return 0, ""
    finally:
        connection.close()


@dataclass(frozen=True)
class Container:
    id: str

    def inspect(self) -> dict[str, Any]:
        return json.loads(docker("inspect", self.id))[0]

    def port(self, inside: int) -> int:
        return int(docker("port", self.id, str(inside)).rpartition(":")[2])

    def log(self) -> str:
        command = ["docker", "logs", self.id]
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)

    def iris(self, *arguments: str) -> Any:
        return json.loads(docker("exec", self.id, "/iris", *arguments, "--json"))


def start(*flags: str, command: str = "") -> Container:
    """Runs the image, locked down as docs/deployment.md advises."""
    locks = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    image = os.environ["IRIS_IMAGE"]
    return Container(docker("run", "--detach", label(), *locks, *flags, image, *command.split()))


def label() -> str:
    """What .ci/compose cleans up by."""
    return f"--label=com.docker.compose.project={os.environ['COMPOSE_PROJECT_NAME']}"
