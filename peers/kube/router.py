"""A router, run as the chart's pod template says: its config, environment, account and probes."""

import base64
import json
from pathlib import Path

from conftest import IRIS, wait_until

from .cluster import ADDRESS, PORT, Cluster, Json
from .pod import Pod

# Puts the account's files where the template mounts them, for this process alone.
WITH_ACCOUNT = (
    'mount -t tmpfs none /var/run && mkdir -p "$1" && cp account/* "$1" && shift && exec "$@"'
)


class RouterPod(Pod):
    def __init__(self, cluster: Cluster, namespace: str, node: str, template: Json, folder: Path):
        super().__init__(cluster, namespace, folder.name, node, template)
        self.namespace, self.folder, self.spec = namespace, folder, template["spec"]
        self.container = self.spec["containers"][0]
        self.ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        self.env = {
            entry["name"]: self.value(entry["valueFrom"]) for entry in self.container["env"]
        }

        home = f"/api/v1/namespaces/{namespace}"
        account = f"{home}/serviceaccounts/{self.spec['serviceAccountName']}/token"
        self.token = cluster.call("POST", account, {"spec": {}})["status"]["token"]
        (folder / "account").mkdir(parents=True)
        files = {"token": self.token, "ca.crt": cluster.ca.read_text(), "namespace": namespace}
        for name, text in files.items():
            (folder / "account" / name).write_text(text)
        config = f"{home}/configmaps/{self.spec['volumes'][0]['configMap']['name']}"
        self.config = cluster.call("GET", config)["data"]["iris.toml"]
        (folder / "iris.toml").write_text(self.config)

    def value(self, source: Json) -> str:
        if source.get("fieldRef", {}).get("fieldPath") == "spec.nodeName":
            return self.node
        name, key = source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]
        secret = self.cluster.call("GET", f"/api/v1/namespaces/{self.namespace}/secrets/{name}")
        return base64.b64decode(secret["data"][key]).decode()

    def start(self) -> None:
        mounts = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        api = {"KUBERNETES_SERVICE_HOST": ADDRESS, "KUBERNETES_SERVICE_PORT": str(PORT)}
        env = api | {"STATE_DIRECTORY": str(self.folder / "state")} | self.env
        private = ["unshare", "--mount", f"--wd={self.folder}", "sh", "-c", WITH_ACCOUNT, "sh"]
        with (self.folder / "log").open("w") as log:
            self.run([*private, mounts["account"], IRIS, "run"], env, log.fileno())
        wait_until(lambda: self.passes("livenessProbe"))

    def passes(self, probe: str) -> bool:
        assert self.process and self.process.poll() is None, self.log()
        target = self.container[probe]["httpGet"]
        return self.request(self.ports[target["port"]], "GET", target["path"], {})[0] == 200

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def admin(self, method: str, path: str) -> bytes:
        headers = {"Authorization": f"Bearer {self.env['IRIS_ADMIN_TOKEN']}"}
        status, body = self.request(self.ports["admin"], method, path, headers)
        assert status == 200, body
        return body

    def reconfigure(self, config: str) -> None:
        (self.folder / "next.toml").write_text(config)
        (self.folder / "next.toml").rename(self.folder / "iris.toml")

    def metric(self, start: str) -> float:
        lines = self.admin("GET", "/metrics").decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(start))

    def workers(self) -> dict[str, Json]:
        workers = json.loads(self.admin("GET", "/v1/workers"))["workers"]
        return {worker["id"]: worker for worker in workers}

    def states(self) -> dict[str, str]:
        return {name: worker["state"] for name, worker in self.workers().items()}

    def tenant(self, name: str) -> Json:
        return json.loads(self.admin("GET", f"/v1/tenants/{name}"))

    def footprint(self, tenant: str) -> set[str]:
        return {name for shard in self.tenant(tenant)["layers"].values() for name in shard}

    def quarantined(self) -> list[str]:
        page = json.loads(self.admin("GET", "/v1/tenants?state=quarantined&limit=10000"))
        return [tenant["name"] for tenant in page["tenants"]]

    def send(self, tenant: str, path: str = "/", method: str = "GET") -> str | int:
        """The worker that answered, or else the status."""
        status, body = self.request(self.ports["http"], method, path, {"Host": f"{tenant}.x.test"})
        return json.loads(body)["worker"] if status == 200 else status
