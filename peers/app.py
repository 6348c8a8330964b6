"""The WSGI application that gunicorn serves."""

import hashlib
import json
import os
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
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
