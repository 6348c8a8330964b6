"""What another site's page can do to the admin port: nothing."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from conftest import wait_until

from .view import sign_in

pytestmark = pytest.mark.browser

# Each way gives true if the page got what it asked for.
WAYS = """async (url) => {
  const loads = (tag, attributes) => new Promise((resolve) => {
    const element = Object.assign(document.createElement(tag), attributes);
    [element.onload, element.onerror] = [() => resolve(true), () => resolve(false)];
    document.body.append(element);
  });
  const fetches = (options) => fetch(url, options).then(() => true, () => false);
  const ways = {
    cors: await fetches({}),
    opaque: await fetches({ mode: "no-cors" }),
    script: await loads("script", { src: url }),
    module: await loads("script", { src: url, type: "module" }),
    style: await loads("link", { rel: "stylesheet", href: url }),
    image: await loads("img", { src: url }),
  };
  return Object.keys(ways).filter((way) => ways[way]);
}"""

COMMANDS = """async ([url, token]) => {
  const headers = { Authorization: `Bearer ${token}` };
  for (const mode of ["cors", "no-cors"]) {
    await fetch(url, { method: "POST", headers, mode, credentials: "include" }).catch(() => {});
  }
  const frame = Object.assign(document.createElement("iframe"), { name: "sink" });
  const form = Object.assign(document.createElement("form"), { method: "POST", action: url });
  form.target = "sink";
  document.body.append(frame, form);
  await new Promise((resolve) => { frame.onload = resolve; form.submit(); });
}"""


class Careless(BaseHTTPRequestHandler):
    """The foreign site. It guards nothing, which shows that the attempts can succeed."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/javascript" if ".js" in self.path else "text/html")
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        self.wfile.write(b"// foreign")

    def log_message(self, *_):
        pass


@contextmanager
def foreign_site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def foreign_port():
    with foreign_site() as port:
        yield port


# Browsers tell loopback where a request comes from, and do not tell a name over plain HTTP.
@pytest.mark.parametrize("host", ["127.0.0.1", "router.test"])
def test_it_cannot_read_include_frame_or_order(tab, router, fleet, foreign_port, host):
    fleet.start(layers=1, size=1)
    admin = f"http://{host}:{router.admin}"
    # The operator is signed in, in this very tab.
    sign_in(tab, router, host)
    tab.goto(f"http://127.0.0.1:{foreign_port}/")
    control = tab.evaluate(WAYS, f"http://control.test:{foreign_port}/a.js")
    assert {"cors", "opaque", "script", "module"} <= set(control)
    assets = [f"/assets/{name}" for name in ("state.js", "grid.css", "icon.svg")]
    for path in ["/", "/metrics", "/ready", "/v1/workers", *assets]:
        assert tab.evaluate(WAYS, admin + path) == [], path

    # Not even with the token.
    tab.evaluate(COMMANDS, [f"{admin}/v1/tenants/acme/quarantine", router.token])
    assert router.api("/v1/tenants/acme")["state"] == "normal"

    for source, is_shown in [(f"http://control.test:{foreign_port}/", True), (admin, False)]:
        tab.set_content(f'<iframe src="{source}"></iframe>')
        assert tab.frames[1].url.startswith("chrome-error:") != is_shown

    # It can link to the dashboard, and cannot look into that window.
    with tab.expect_popup() as popup:
        tab.evaluate("url => { window.opened = open(url) }", admin)
    expect(popup.value).to_have_title("IRIS")
    assert tab.evaluate("() => { try { return opened.document.title } catch {} }") != "IRIS"


@pytest.mark.parametrize(("host", "status"), [("rebound.test", 403), ("127.0.0.1", 200)])
def test_a_name_that_is_rebound_to_the_router_reads_nothing(tab, router, fleet, host, status):
    fleet.start(layers=1, size=1)
    with foreign_site() as port:
        tab.goto(f"http://{host}:{port}/")
    # To the browser, this is the same as the name coming to stand for the router's address.
    config = router.folder / "iris.toml"
    usual = 'admin.address = "127.0.0.1:0"'
    config.write_text(config.read_text().replace(usual, f'admin.address = "127.0.0.1:{port}"'))
    wait_until(
        lambda: router.command("status", "--admin", f"127.0.0.1:{port}", "-c", "iris.toml").stdout
    )

    read = """(headers) => Promise.all(["/metrics", "/ready", "/live", "/v1/workers"].map(
        async (path) => (await fetch(path, { headers, referrerPolicy: "no-referrer" })).status))"""
    disguise = {"User-Agent": "Prometheus/3.5.0", "Accept-Language": "", "Host": "127.0.0.1"}
    assert tab.evaluate(read, {}) == tab.evaluate(read, disguise) == [status] * 3 + [401]
