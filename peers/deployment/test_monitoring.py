"""The alert rules and the dashboard, against promtool, Prometheus and a running router."""

import json
import re
import subprocess
from urllib.parse import urlencode

import pytest

from conftest import wait_until

from . import REPOSITORY
from .containers import WAIT_LIMIT, fetch, run

FOLDER = REPOSITORY / "deploy/monitoring"
RULES, RULE_TESTS = FOLDER / "alerts.yaml", FOLDER / "alerts.test.yaml"
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
PANEL_QUERIES = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", [])]
VARIABLE_QUERIES = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
ALL_QUERIES = "\n".join([RULES.read_text(), *PANEL_QUERIES, *VARIABLE_QUERIES])
SELECTOR = re.compile(r"\b(iris_\w+)(?:\{(.*?)\})?")


@pytest.fixture
def used(solo):
    """A series of errors or events exists only once there has been one."""
    assert solo.get() == 200
    solo.router.iris("quarantine", "other-tenant")
    assert fetch(solo.http, "/")[0] == 421
    return solo


@pytest.fixture
def prometheus(used, tmp_path):
    """The port of one that scrapes the router."""
    job = {"job_name": "iris", "static_configs": [{"targets": [f"127.0.0.1:{used.admin}"]}]}
    config, log = tmp_path / "prometheus.yaml", tmp_path / "prometheus.log"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    command = ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    with log.open("w") as stderr:
        server = subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], stderr=stderr)
    try:
        wait_until(lambda: "Server is ready" in log.read_text(), WAIT_LIMIT)
        listening = re.compile(r'"Listening on".*127\.0\.0\.1:(\d+)')
        wait_until(lambda: listening.search(log.read_text()), WAIT_LIMIT)
        yield int(listening.findall(log.read_text())[0])
    finally:
        server.kill()
        server.wait()


def test_promtool_accepts_the_rules_and_each_has_a_passing_test():
    run("promtool", "check", "rules", RULES)
    run("promtool", "test", "rules", RULE_TESTS)
    tested = re.findall(r"- alertname: (\w+)", RULE_TESTS.read_text())
    assert set(re.findall(r"- alert: (\w+)", RULES.read_text())) == set(tested)


def test_a_router_exports_every_metric_and_label_that_is_named(used):
    # Prometheus adds job and instance.
    exported: dict[str, set[str]] = {}
    for name, labels in SELECTOR.findall(fetch(used.admin, "/metrics")[1]):
        exported.setdefault(name, {"job", "instance"}).update(re.findall(r'(\w+)="', labels))
    named = SELECTOR.findall(ALL_QUERIES + RULE_TESTS.read_text())
    assert {name for name, _ in named} - exported.keys() == set()
    for name, labels in named:
        assert set(re.findall(r'(\w+)=~?"', labels)) <= exported[name], name


def test_every_reason_and_event_that_is_named_is_in_the_manual():
    pages = ("troubleshooting", "admin-api", "metrics")
    manual = "".join((REPOSITORY / f"docs/{page}.md").read_text() for page in pages)
    named = "|".join(re.findall(r'\b(?:reason|kind|state)=~?"(.*?)"', ALL_QUERIES)).split("|")
    assert [value for value in named if f"`{value}`" not in manual] == []


def test_every_panel_shows_something(prometheus):
    def is_empty(query):
        query = re.sub(r"\$(job|instance|pool)\b", ".+", query).replace("$__rate_interval", "5m")
        status, body = fetch(prometheus, f"/api/v1/query?{urlencode({'query': query})}")
        assert status == 200, body
        return not json.loads(body)["data"]["result"]

    # A rate needs two scrapes.
    wait_until(lambda: not is_empty("sum_over_time(up[5m]) >= 2"), WAIT_LIMIT)
    assert PANEL_QUERIES and [query for query in PANEL_QUERIES if is_empty(query)] == []
