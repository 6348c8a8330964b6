"""What a kubelet would do for one pod: give it a network, run it, and report its status."""

import contextlib
import http.client
import itertools
import os
import signal
import subprocess
from collections.abc import Mapping

from conftest import IRIS, WAIT_LIMIT, wait_until

from .cluster import BRIDGE, Cluster, Json, ip

NUMBERS = itertools.count(2)
WORKER_PORT = 8000


class Pod:
    def __init__(self, cluster: Cluster, namespace: str, name: str, node: str, template: Json):
        self.cluster, self.name, self.node = cluster, name, node
        self.process: subprocess.Popen[bytes] | None = None
        number = next(NUMBERS)
        self.address = f"10.77.{number // 256}.{number % 256}"

        # It holds the network while the pod's program comes and goes.
        self.pause = subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        network = f"/proc/{self.pause.pid}/ns/net"
        wait_until(lambda: os.readlink(network) != os.readlink("/proc/self/ns/net"))
        self.inside = ("nsenter", f"--net={network}")
        ip(
            f"link add pod{number} type veth peer name eth0 netns {self.pause.pid}",
            f"link set pod{number} master {BRIDGE} up",
        )
        addressed = f"address add {self.address}/16 dev eth0"
        ip(addressed, "link set eth0 up", "link set lo up", inside=self.inside)

        pods = f"/api/v1/namespaces/{namespace}/pods"
        metadata, spec = template["metadata"] | {"name": name}, template["spec"]
        cluster.call("POST", pods, {"metadata": metadata, "spec": spec | {"nodeName": node}})
        self.path = f"{pods}/{name}"

    def run(self, command: list[str], env: Mapping[str, str], log: int) -> None:
        self.process = subprocess.Popen(
            [*self.inside, *command],
            env={"PATH": os.environ["PATH"], **env},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def kill(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            # The tests are process 1, so a supervisor's children fall to them.
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.waitpid(-self.process.pid, 0)
            self.process = None

    def close(self) -> None:
        self.kill()
        self.pause.communicate()

    def report(self, ready: bool) -> None:
        conditions = [{"type": "Ready", "status": str(ready)}]
        status = {"phase": "Running", "podIP": self.address, "conditions": conditions}
        self.cluster.call("PATCH", f"{self.path}/status", {"status": status})

    def terminate(self) -> None:
        self.cluster.call("DELETE", f"{self.path}?gracePeriodSeconds=300")

    def remove(self) -> None:
        self.kill()
        self.cluster.call("DELETE", f"{self.path}?gracePeriodSeconds=0")

    def request(
        self,
        port: int,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
    ) -> tuple[int, bytes]:
        """The status is 0 if there was no answer."""
        connection = http.client.HTTPConnection(self.address, port, timeout=WAIT_LIMIT)
        try:
            connection.request(method, path, body, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()
        except OSError:
            return 0, b""
        finally:
            connection.close()


class Worker(Pod):
    def __init__(self, cluster: Cluster, namespace: str, name: str, node: str):
        container = {"name": "web", "image": "web"}
        template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
        super().__init__(cluster, namespace, name, node, template)

    def start(self) -> None:
        listen = f"--listen={self.address}:{WORKER_PORT}"
        self.run([IRIS, "demo", "worker", listen, f"--name={self.name}"], {}, subprocess.DEVNULL)
        wait_until(lambda: self.request(WORKER_PORT, "GET", "/healthz", {})[0] == 200)
