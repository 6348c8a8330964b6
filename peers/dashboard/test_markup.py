"""A tenant named like HTML stays text, by each way that a name can get in."""

import json
import re
import socket
import struct
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from conftest import ask, wait_until

from .view import photograph, run_command, search, sign_in

WAYS = ("main", "dir", "put", "import", "header", "command")
# It would also end a JSON string, a label's value or an attribute, and add a parameter.
NAMES = {way: f"<img\\src=x>\"'}}<script>alert(1)&amp;+%2f?#{way}" for way in WAYS}
NAMES |= {"put": "</a><svg/onload=alert(1)>", "header": NAMES["header"] + "</script>"}
# These cannot be names, but are shown as refused.
BAD_FILE = "<IMG src=x onerror=alert(1)>\nforged"
BAD_HOST = '<script>alert("host")'
TRUSTING = 'trusted_proxies = ["127.0.0.1/32"]'
SETTINGS = f"""
log.access = "access.log"
listeners = [
    {{ address = "127.0.0.1:0", {TRUSTING} }},
    {{ address = "127.0.0.1:0", protocol = "tls-passthrough" }},
    {{ address = "127.0.0.1:0", protocol = "tcp", proxy_protocol = true, {TRUSTING} }},
]
tenancy = {{ header = "X-Tenant", dir = "tenants", unknown = "by-host" }}
tenants.{json.dumps(NAMES["main"])} = {{}}
"""


def sized(width: int, content: bytes) -> bytes:
    return len(content).to_bytes(width) + content


def client_hello(name: bytes) -> bytes:
    extension = b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name)))
    hello = b"\3\3" + bytes(33) + sized(2, b"\x13\1") + sized(1, b"\0") + sized(2, extension)
    return b"\x16\3\1" + sized(2, b"\1" + sized(3, hello))


def proxy_header(authority: bytes) -> bytes:
    addresses = socket.inet_aton("127.0.0.1") * 2 + struct.pack("!HH", 1, 2)
    return b"\r\n\r\n\0\r\nQUIT\n\x21\x11" + sized(2, addresses + b"\2" + sized(2, authority))


def let_names_in(router, fleet):
    fleet.write_tenant(NAMES["dir"], "")
    fleet.write_tenant(BAD_FILE, "")
    router.api(f"/v1/tenants/{quote(NAMES['put'], safe='')}", "PUT", "{}")
    assert router.api("/v1/tenants", "POST", json.dumps({"name": NAMES["import"]}))["accepted"] == 1
    router.command("reload")
    for name in NAMES.values():
        if name != NAMES["command"]:
            assert ask(router.http, "GET", "/", {"X-Tenant": name}).status == 200
        router.api(f"/v1/tenants/{quote(name, safe='')}/quarantine", "POST")
    assert ask(router.http, "GET", "/", {"X-Tenant": NAMES["command"]}).status == 200
    assert router.get(BAD_HOST) == 400
    for port, opening in zip(router.ports[1:], (client_hello, proxy_header), strict=True):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(opening(BAD_HOST.encode()))
            client.shutdown(socket.SHUT_WR)
            client.makefile("rb").read()


def test_in_json_logs_and_metrics(router, fleet):
    def field(file, key):
        lines = (router.folder / file).read_text().split("\n")[:-1]
        return {json.loads(line).get(key) for line in lines}

    fleet.start(layers=2, size=4, settings=SETTINGS)
    let_names_in(router, fleet)
    wait_until(lambda: field("log", "tenant") >= {*NAMES.values(), BAD_FILE})
    wait_until(lambda: field("access.log", "tenant") >= set(NAMES.values()))

    families = text_string_to_metric_families(router.call("GET", "/metrics").text)
    series = next(family for family in families if family.name == "iris_tenant_requests").samples
    counts = {sample.labels["tenant"]: sample.value for sample in series}
    assert counts.items() >= dict.fromkeys(NAMES.values(), 1).items()
    # What is not a host names no tenant.
    assert counts.keys() - NAMES.values() <= {"other", "127.0.0.1"}


def test_in_text_logs(router, fleet):
    fleet.start(layers=2, size=4, settings=SETTINGS)
    config, log = router.folder / "iris.toml", router.folder / "log"
    config.write_text(config.read_text().replace('format = "json"', 'format = "text"'))
    assert router.command("reload").returncode == 0
    let_names_in(router, fleet)
    wait_until(lambda: all(name in log.read_text() for name in [*NAMES.values(), "forged"]))
    access = router.folder / "access.log"
    wait_until(lambda: access.read_text().count("<") >= len(NAMES))
    lines = (log.read_text() + access.read_text()).splitlines()
    assert [line for line in lines if not re.match(r'\{"|(time=)?\d{4}-\d\d-\d\dT', line)] == []


@pytest.mark.browser
def test_in_the_dashboard(page, router, fleet):
    fleet.start(layers=2, size=4, settings=SETTINGS)
    let_names_in(router, fleet)
    fleet.repeat(lambda: ask(router.http, "GET", "/", {"X-Tenant": NAMES["header"]}), 0.05)
    sign_in(page, router)
    expect(page.locator("#accused a")).to_have_text(sorted(NAMES.values()))
    expect(page.locator("#config")).to_contain_text(BAD_FILE)
    expect(page.locator("#busiest a")).to_have_text([NAMES["header"]])
    for name in NAMES.values():
        page.locator("#events").get_by_role("link", name=name, exact=True).click()
        expect(page.locator("#tenant h2")).to_have_text(f"{name}■quarantined")
    run_command(page, "Release")
    expect(page.locator("#events")).to_contain_text(f"{NAMES['command']} was released")

    page.get_by_label("Find a tenant").fill("</")
    expect(page.locator("#suggestions option")).to_have_attribute("value", NAMES["put"])
    search(page, BAD_HOST + " <b>")
    expect(page.locator("#tenant")).to_contain_text(re.compile("There is no tenant.*lists it.$"))
    photograph(page, "markup")
    search(page, "..")
    expect(page.locator("#tenant")).to_contain_text("Use the iris command")
    expect(page.locator("body :is(script, svg, b, img:not(h1 img))")).to_have_count(0)
