"""What the image holds, and the router as a container's first process."""

import os
import signal
import socket
import subprocess

import pytest

from conftest import wait_until

from .containers import WAIT_LIMIT, docker, fetch
from .solo import CONFIG


def processes(container):
    """Each one's pid, parent's pid and user, as this machine numbers them."""
    rows = docker("top", container.id, "-o", "pid,ppid,uid").split("\n")[1:]
    return [tuple(map(int, row.split())) for row in rows]


def test_it_finds_a_worker_by_name_and_runs_without_root(solo):
    assert solo.get() == 200
    assert {user for _, _, user in processes(solo.router)} == {65532}


def test_it_has_authorities_for_tls_to_workers(solo):
    solo.configure(f"{CONFIG}tls = {{}}\n")
    check = [solo.router.id, "/iris", "check"]
    docker("exec", *check)
    without = ["docker", "exec", "--env=SSL_CERT_FILE=/etc/group", *check]
    assert "no CA certificates" in subprocess.run(without, capture_output=True, text=True).stderr


def test_a_quarantine_outlives_the_process(solo):
    solo.router.iris("quarantine", "acme")
    docker("restart", "-t", str(WAIT_LIMIT), solo.router.id)
    solo.wait_until_ready()
    assert solo.router.iris("explain", "acme")["state"] == "quarantined"


def test_docker_stop_lets_a_request_finish_and_exits_with_0(solo):
    # The test decides when the request ends, by holding back the last byte of its body.
    body = bytes(200_000)
    head = f"POST /held HTTP/1.1\r\nHost: acme.example.test\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", solo.http), WAIT_LIMIT) as client:
        client.sendall(head.encode() + body[:-1])
        wait_until(lambda: "iris_spool_bytes 0" not in fetch(solo.admin, "/metrics")[1], WAIT_LIMIT)
        stop = subprocess.Popen(["docker", "stop", "-t", "3600", solo.router.id])
        wait_until(lambda: fetch(solo.admin, "/ready")[0] == 503, WAIT_LIMIT)
        client.sendall(body[-1:])
        assert client.makefile("rb").readline().startswith(b"HTTP/1.1 200")
        assert stop.wait(WAIT_LIMIT) == 0
    assert solo.router.inspect()["State"]["ExitCode"] == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="the image has no `kill`, so it is done from outside")
def test_a_killed_serving_process_is_replaced_and_nothing_is_left_unreaped(solo):
    first = solo.router.inspect()["State"]["Pid"]

    def children():
        """A zombie is among them until it is reaped."""
        return [pid for pid, parent, _ in processes(solo.router) if parent == first]

    (serving,) = children()
    os.kill(serving, signal.SIGKILL)
    wait_until(lambda: serving not in children(), WAIT_LIMIT)
    wait_until(lambda: solo.get() == 200, WAIT_LIMIT)
    assert "iris_restarts_total 1\n" in fetch(solo.admin, "/metrics")[1]

    def has_reloaded():
        """It asks each time, since a taster that a busy machine holds up is given up on."""
        docker("kill", "--signal=HUP", solo.router.id)
        return fetch(solo.http, "/", {"Host": "acme.other.test"})[0] == 200

    # A reload starts a short-lived process to taste the config.
    solo.configure(CONFIG.replace("example.test", "other.test"))
    wait_until(has_reloaded, WAIT_LIMIT)
    wait_until(lambda: len(children()) == 1, WAIT_LIMIT)
    assert solo.router.inspect()["State"]["Pid"] == first
