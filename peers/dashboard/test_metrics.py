"""docs/metrics.md against /metrics."""

import re
import socket

from prometheus_client.parser import text_string_to_metric_families

from conftest import REPOSITORY, wait_until

from .fleet import LISTENER

ROW = re.compile(r"^\| `(iris_\w+)` \| (\w+) \|(.*?)\|", re.MULTILINE)


def test_the_manual_has_every_metric_with_its_type_and_labels(router, fleet):
    def exported():
        return {
            family.name + "_total" * (family.type == "counter"): (
                family.type,
                family.samples[0].labels.keys() - {"le"},
            )
            for family in text_string_to_metric_families(router.call("GET", "/metrics").text)
        }

    # Some series appear only after a match, a refusal or a failed look-up.
    with socket.socket(type=socket.SOCK_DGRAM) as names:
        names.bind(("127.0.0.1", 0))
        settings = LISTENER.replace(':0" }', ':0", pool = "web" }')
        settings += f"""
        rules = [{{ name = "no", path = "^/no" }}]
        [pools.found.discovery]
        dns.a = "a.test:1"
        name_servers = ["127.0.0.1:{names.getsockname()[1]}"]
        """

        def refuse():
            query, sender = names.recvfrom(512)
            names.sendto(query[:2] + b"\x81\x85" + query[4:], sender)

        names.settimeout(0.1)
        fleet.repeat(refuse, 0)
        fleet.start(layers=1, size=1, settings=settings)
        assert router.get("a.x.test", "/no") == 403
        wait_until(
            lambda: {"iris_discovery_errors_total", "iris_errors_total"} <= exported().keys()
        )

    rows = ROW.findall((REPOSITORY / "docs/metrics.md").read_text())
    assert {
        name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows
    } == exported()
