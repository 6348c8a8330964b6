"""The WSGI application that gunicorn serves."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from wsgiref.types import StartResponse, WSGIEnvironment


def broken() -> Iterator[bytes]:
    yield b"x" * 100_000
    raise RuntimeError("in the middle of a download")


def events() -> Iterator[bytes]:
    yield b": open\n\n"
    time.sleep(60)


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    if os.environ.get("DATABASE") == "down":
        start_response("500 Internal Server Error", [("Content-Length", "0")])
        return []
    if environ["PATH_INFO"] == "/broken":
        start_response("200 OK", [("Content-Type", "text/csv")])
        return broken()
    if environ["PATH_INFO"] == "/events":
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return events()
    if environ["PATH_INFO"] == "/refuse":
        start_response("413 Content Too Large", [("Content-Length", "0")])
        return []
    if environ["PATH_INFO"] == "/stream":
        start_response("200 OK", [("Content-Type", "text/plain")])
        return (f"{n}\n".encode() for n in range(1000))

    report = {
        "worker": os.environ["WORKER"],
        "tenant": environ.get("HTTP_X_IRIS_TENANT"),
        "scheme": environ["wsgi.url_scheme"],
        "sha256": hashlib.sha256(environ["wsgi.input"].read()).hexdigest(),
    }
    body = json.dumps(report).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
