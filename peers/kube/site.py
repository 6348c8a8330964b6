"""A namespace with a Service of workers, and the chart installed before it."""

import itertools
import subprocess
from collections.abc import Iterable
from pathlib import Path

from conftest import wait_until

from .cluster import Cluster, Json
from .pod import WORKER_PORT, Pod, Worker
from .router import RouterPod

NUMBERS = itertools.count()
CONFIG = """
threads = 1
listeners = [{ address = "0.0.0.0:8080" }]
tenancy.patterns = ["{tenant}.x.test"]

[pools.web]
worker_capacity = 16
health = { interval = "200ms", ramp = "0s" }
"""


class Site:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self.folder = cluster, folder
        self.pods: list[Pod] = []
        self.namespace = f"site-{next(NUMBERS)}"
        self.home = f"/api/v1/namespaces/{self.namespace}"
        self.rulings = f"{self.home}/configmaps/iris-quarantines"
        cluster.create_namespace(self.namespace)
        keys = {"seed": "peers", "admin-token": "peers-token"}
        secret = {"metadata": {"name": "keys"}, "stringData": keys}
        cluster.call("POST", f"{self.home}/secrets", secret)
        ports = [{"name": "http", "port": 80, "targetPort": WORKER_PORT}]
        service = {
            "metadata": {"name": "web"},
            "spec": {"selector": {"app": "web"}, "ports": ports},
        }
        cluster.call("POST", f"{self.home}/services", service)

    def helm(self, **values: object) -> subprocess.CompletedProcess[str]:
        usual = {"secret": "keys", "config": CONFIG, "discovery": {"web": {"service": "web"}}}
        return self.cluster.helm(self.namespace, {**usual, **values})

    def install(self, **values: object) -> None:
        result = self.helm(**values)
        # A template that breaks the restricted Pod Security Standard gets a warning.
        assert (result.returncode, result.stderr) == (0, "")
        kind = "daemonsets" if values.get("mode") == "sidecar" else "deployments"
        if "persistence" in values:
            kind = "statefulsets"
        self.workload: Json = self.cluster.call(
            "GET", f"/apis/apps/v1/namespaces/{self.namespace}/{kind}/iris"
        )
        self.template: Json = self.workload["spec"]["template"]
        # As the StatefulSet's controller does for each pod.
        for claim in self.workload["spec"].get("volumeClaimTemplates", []):
            name = claim["metadata"]["name"]
            volume = {"name": name, "persistentVolumeClaim": {"claimName": name}}
            self.template["spec"]["volumes"].append(volume)

    def worker(self, node: str, ready: bool = True) -> Worker:
        worker = Worker(self.cluster, self.namespace, f"web-{len(self.pods)}", node)
        self.pods.append(worker)
        if ready:
            worker.start()
        worker.report(ready)
        return worker

    def workers(self, nodes: Iterable[str]) -> dict[str, Worker]:
        workers = {worker.name: worker for worker in map(self.worker, nodes)}
        wait_until(lambda: workers.keys() <= self.listed())
        return workers

    def listed(self) -> set[str]:
        path = f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace}/endpointslices"
        slices = self.cluster.call("GET", path)["items"]
        return {end["targetRef"]["name"] for one in slices for end in one["endpoints"] or []}

    def unstarted_router(self, node: str = "node-a") -> RouterPod:
        folder = self.folder / f"iris-{len(self.pods)}"
        router = RouterPod(self.cluster, self.namespace, node, self.template, folder)
        self.pods.append(router)
        return router

    def router(self, node: str = "node-a") -> RouterPod:
        router = self.unstarted_router(node)
        router.start()
        wait_until(lambda: router.passes("readinessProbe"))
        router.report(ready=True)
        return router

    def close(self) -> None:
        for pod in self.pods:
            pod.close()
        for log in sorted(self.folder.glob("*/log")):
            print(log, log.read_text(), sep="\n")
            assert "this is a bug" not in log.read_text()
