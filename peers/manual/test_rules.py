"""The examples of rules.md, with traffic."""

import shlex
import tomllib

import pytest

from . import REPOSITORY
from .configs import as_toml, completed
from .pages import blocks, rows
from .sandbox import Sandbox
from .test_commands import start_fleet

PAGE = REPOSITORY / "docs/rules.md"


@pytest.fixture
def guarded(sandbox: Sandbox) -> Sandbox:
    """A router with all of the page's top-level rules, behind a proxy at 10.0.1.1."""
    pieces = [tomllib.loads(block.text) for block in blocks("toml") if block.page == PAGE]
    listener = {"address": "127.0.0.1:8080", "pool": "web", "trusted_proxies": ["10.0.1.1"]}
    rules = [rule for piece in pieces for rule in piece.get("rules", [])]
    config = completed({"state_dir": "state", "listeners": [listener], "rules": rules})
    del config["pools"]["standby"], config["pools"]["jail"]
    sandbox.write("iris.toml", as_toml(config))
    start_fleet(sandbox)
    return sandbox


def status(sandbox: Sandbox, path: str = "/", flags: str = "") -> int:
    host = "-H 'Host: acme.app.example.com'"
    return sandbox.status(f"--path-as-is {host} {flags} '127.0.0.1:8080{path}'")


def test_each_path_gets_the_status_in_the_table(guarded: Sandbox) -> None:
    table = {row["Request"].strip("`"): int(row["Status"]) for _, row in rows(PAGE)}
    assert table and {path: status(guarded, path) for path in table} == table


def test_a_logging_rule_counts_and_lets_the_request_pass(guarded: Sandbox) -> None:
    assert status(guarded, "/v1/users") == 200
    [line] = guarded.run("curl -s 127.0.0.1:9901/metrics | grep old-api").splitlines()
    assert 'action="log"' in line and line.endswith(" 1")


def test_headers_networks_and_bodies_are_blocked(guarded: Sandbox) -> None:
    guarded.run("truncate -s 11M big")
    forwarded = "-H 'X-Forwarded-For: 192.0.2.9'"
    expected = {
        "-A BadBot/2": 403,
        "-H 'X_Debug: 1'": 403,
        f"--interface 10.0.1.1 {forwarded}": 403,
        forwarded: 200,
        "--data-binary @big": 403,
        "--data-binary small": 200,
    }
    assert {flags: status(guarded, flags=flags) for flags in expected} == expected


def test_the_api_takes_the_rule_as_json(guarded: Sandbox) -> None:
    [body] = [block.text for block in blocks("json") if block.page == PAGE]
    token = '-H "Authorization: Bearer $(cat state/admin.token)"'
    guarded.run(f"curl -f {token} -X PATCH -d {shlex.quote(body)} 127.0.0.1:9901/v1/tenants/acme")
    assert status(guarded, "/reports/7/export", "-d x") == 403
    assert status(guarded, "/reports/7/export") == 200
