"""Pooled connections to real servers: Python's own, which ignores bodies, and threaded gunicorn."""

import http.client
import http.server
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import WAIT_LIMIT, wait_until


def send(router, host, method="GET", body=None):
    connection = http.client.HTTPConnection("127.0.0.1", router.http, timeout=WAIT_LIMIT)
    try:
        connection.request(method, "/", body, {"Host": f"{host}.x.test"})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


class Careless(http.server.BaseHTTPRequestHandler):
    """It reads no body, and sends one even for HEAD."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.headers["X-Iris-Tenant"].encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = answer  # noqa: N815

    def log_message(self, *_):
        pass


def test_what_a_careless_server_leaves_on_a_connection_reaches_no_other_client(router):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Careless)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        router.start(f"layers.a = ['127.0.0.1:{server.server_port}']")
        for method, body in [("POST", "card=4242"), ("HEAD", None)] * 10:
            assert send(router, "acme", method, body)[0] == 200
            assert send(router, "shop") == (200, b"shop")
            assert send(router, "acme") == (200, b"acme")
    finally:
        server.shutdown()


@pytest.fixture
def threaded(router):
    """Returns the path of its log."""
    env = {**os.environ, "WORKER": "a", "HOME": str(router.folder)}
    env["PYTHONPATH"] = str(Path(__file__).parent)
    flags = ["--threads", "4", "--worker-connections", "8", "--bind", "127.0.0.1:0"]
    log = router.folder / "gunicorn.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "gunicorn", *flags, "app:application"]
        worker = subprocess.Popen(command, cwd=router.folder, env=env, stderr=output)
    try:
        wait_until(lambda: "Booting worker" in log.read_text())
        yield log
    finally:
        worker.terminate()
        worker.wait()


def test_many_tenants_fit_the_few_connections_of_gunicorn_and_resets_do_not_trouble_it(
    router, threaded
):
    address = threaded.read_text().split("http://")[1].split()[0]
    router.start(f"worker_capacity = 4\nadmission.wait = '10s'\nlayers.a = ['{address}']")

    def ask(number):
        tenant, body = f"t{number % 50}", b"x" * 1000 if number % 3 == 0 else None
        status, report = send(router, tenant, "POST" if body else "GET", body)
        return status == 200 and json.loads(report)["tenant"] == tenant

    with ThreadPoolExecutor(4) as clients:
        assert all(clients.map(ask, range(1500)))
    assert router.workers()[0]["failures"] == 0
    assert [line for line in threaded.read_text().splitlines() if "[INFO]" not in line] == []
