"""Learned capacity, fairness and spooling in front of real application servers."""

import hashlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from conftest import REPOSITORY, wait_until
from servers import GUNICORN, SERVERS

PEERS = REPOSITORY / "peers"


@contextmanager
def load(router, clients, host, target):
    """Clients that ask again as soon as they have an answer."""
    done = threading.Event()

    def client(n):
        while not done.is_set():
            router.get(host.format(n % 20), target)

    with ThreadPoolExecutor(clients) as threads:
        results = threads.map(client, range(clients))
        try:
            yield
        finally:
            done.set()
        list(results)


def workers(router):
    return router.api("/v1/workers")["workers"]


@pytest.mark.parametrize("server", ["sync", "threaded", "prefork"])
def test_overload_teaches_the_capacity(router, serve, server):
    command, slots = SERVERS[server]
    serve(command, None)

    def is_learned(worker):
        return not worker["capacity_is_minimum"] and slots <= worker["capacity"] <= 2 * slots

    with load(router, 16 * slots, "t{}.x.test", "/items/1?sleep=200ms"):
        wait_until(lambda: all(map(is_learned, workers(router))), limit=60)
        status = router.command("status").stdout
    assert {worker["capacity_source"] for worker in workers(router)} == {"learned"}
    assert "each, learned" in status and "GET /items/*" in status


@pytest.mark.parametrize("server", ["uvicorn", "node"])
def test_an_event_loop_is_found_to_take_all_that_it_is_sent(router, serve, server):
    serve(SERVERS[server][0], None)
    with load(router, 120, "t{}.x.test", "/items/1?sleep=500ms"):
        wait_until(lambda: sum(worker["capacity"] for worker in workers(router)) >= 100)


@pytest.mark.parametrize("slots", [1, None])
def test_a_hog_leaves_a_sync_worker_to_the_others(router, serve, slots):
    serve(SERVERS["sync"][0], slots, keys="timeouts.response = '5s'")
    assert [router.get(f"t{n % 2}.x.test", "/items/1") for n in range(8)] == [200] * 8
    hogs = [socket.create_connection(("127.0.0.1", router.http)) for _ in range(12)]
    for hog in hogs:
        hog.sendall(b"GET /report?sleep=60000ms HTTP/1.1\r\nHost: t0.x.test\r\n\r\n")
    wait_until(lambda: router.api("/v1/load")["queued"] >= 8)
    assert [router.get(f"t{n % 2}.x.test", "/items/1") for n in range(20)] == [200] * 20
    for hog in hogs:
        hog.close()


@pytest.mark.parametrize("slots", [1, None])
def test_an_event_stream_keeps_its_slot_on_a_sync_worker(router, serve, slots):
    serve(f"{GUNICORN} app:application", slots, PEERS)
    with closing(HTTPConnection("127.0.0.1", router.http, timeout=10)) as stream:
        stream.request("GET", "/events", headers={"Host": "t0.x.test"})
        events = stream.getresponse()
        with ThreadPoolExecutor(8) as clients:
            statuses = clients.map(lambda n: router.get(f"t{n % 4}.x.test"), range(80))
            assert set(statuses) == {events.status} == {200}
        assert sum(worker["streams_take_slots"] for worker in workers(router)) == 1


def test_slow_uploads_hold_no_sync_worker(router, serve):
    serve(f"{GUNICORN} app:application", None, PEERS)
    body = bytes(range(256)) * 4000
    uploads = [HTTPConnection("127.0.0.1", router.http, timeout=30) for _ in range(8)]
    for upload in uploads:
        headers = {"Host": "t0.x.test", "Content-Length": str(len(body))}
        upload.request("POST", "/", body[:100_000], headers)
    wait_until(lambda: router.api("/v1/load")["spool_bytes"] >= 8 * 65536)
    assert router.get("t0.x.test") == 200
    for upload in uploads:
        upload.send(body[100_000:])
        assert json.load(upload.getresponse())["sha256"] == hashlib.sha256(body).hexdigest()
        upload.close()
