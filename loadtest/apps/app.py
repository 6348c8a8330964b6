"""The drills' application for gunicorn (`wsgi`) and uvicorn (`asgi`).

Its query makes it misbehave as the sample worker does. It prints each request, and DIED before
it dies.
"""

import asyncio
import json
import os
import threading
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

BODY = json.dumps({"worker": os.environ.get("WORKER", "")}, separators=(",", ":")).encode()
SERVICE = os.environ.get("SERVICE", "0ms")

hung_until = 0.0


def seconds(span: str) -> float:
    return float(span.removesuffix("ms")) / 1000


def die() -> None:
    os.write(1, b"DIED\n")
    os._exit(70)


def begin(method: str, path: str, query_string: str) -> tuple[float, HTTPStatus]:
    """Returns how long the request takes, and its status."""
    global hung_until
    os.write(1, f"{method} {path}?{query_string}\n".encode())
    query = dict(parse_qsl(query_string, keep_blank_values=True))
    takes = seconds(query.get("sleep", SERVICE))
    if query.get("crash") == "":
        die()
    elif "crash" in query:
        threading.Timer(takes + seconds(query["crash"]), die).start()
    if "hang" in query:
        hung_until = time.monotonic() + seconds(query["hang"])
    # It blocks, so that an event loop hangs too.
    time.sleep(max(0, hung_until - time.monotonic()))
    return takes, HTTPStatus(int(query.get("status", 200)))


def wsgi(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    takes, status = begin(environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["QUERY_STRING"])
    environ["wsgi.input"].read()
    time.sleep(takes)
    start_response(f"{status.value} {status.phrase}", [("Content-Length", str(len(BODY)))])
    return [BODY]


async def asgi(
    scope: dict[str, Any],
    receive: Callable[[], Awaitable[dict[str, Any]]],
    send: Callable[[dict[str, Any]], Awaitable[None]],
) -> None:
    takes, status = begin(scope["method"], scope["path"], scope["query_string"].decode())
    while (await receive()).get("more_body"):
        pass
    await asyncio.sleep(takes)
    headers = [(b"content-length", str(len(BODY)).encode())]
    await send({"type": "http.response.start", "status": status.value, "headers": headers})
    await send({"type": "http.response.body", "body": BODY})
