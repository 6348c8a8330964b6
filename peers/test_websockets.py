"""The websockets package on both sides."""

import random
import ssl
import threading

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from conftest import WAIT_LIMIT


def echo(socket):
    socket.send("hello")
    for message in socket:
        if message == "bye":
            socket.close(4000, "as asked")
        else:
            socket.send(message)


@pytest.mark.parametrize("listener", ["http", "https", "passthrough"])
def test_messages_pings_and_close_codes_pass(router, listener):
    server_tls = None
    if listener == "passthrough":
        server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server_tls.load_cert_chain(router.folder / "x.crt", router.folder / "x.key")
    client_tls = ssl.create_default_context(cafile=router.folder / "x.crt")

    with serve(echo, "127.0.0.1", 0, ssl=server_tls, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        router.start(f"layers.a = ['127.0.0.1:{server.socket.getsockname()[1]}']")
        scheme, tls = ("ws", None) if listener == "http" else ("wss", client_tls)
        url = f"{scheme}://localhost:{getattr(router, listener)}/"
        with connect(url, ssl=tls, max_size=None, proxy=None) as socket:
            assert socket.recv(WAIT_LIMIT) == "hello"
            messages: list[str | bytes] = ["text", random.Random(1).randbytes(3_000_000)]
            for message in messages:
                socket.send(message)
                assert socket.recv(WAIT_LIMIT) == message
            assert socket.ping().wait(WAIT_LIMIT)
            socket.send("bye")
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv(WAIT_LIMIT)
            assert closed.value.rcvd and closed.value.rcvd.code == 4000
