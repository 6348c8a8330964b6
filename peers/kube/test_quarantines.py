import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import wait_until

from .site import CONFIG

pytestmark = pytest.mark.kubernetes


def rulings(site):
    data = site.cluster.call("GET", site.rulings).get("data", {})
    return {ruling["tenant"]: ruling["kind"] for ruling in map(json.loads, data.values())}


def writes(cluster):
    """Of ConfigMaps, by the API server's own count, with those that it refused."""
    metrics = cluster.request("GET", "/metrics")[1].decode()
    series = r'^apiserver_request_total\{.*resource="configmaps".*verb="PUT".*\} (\d+)$'
    return sum(map(int, re.findall(series, metrics, re.MULTILINE)))


def await_quarantined(routers, names):
    wait_until(lambda: all(router.quarantined() == names for router in routers))


def test_orders_reach_the_other_routers_within_two_seconds_with_one_write_each(cluster, site):
    site.install()
    site.workers(["node-a"] * 3)
    routers = [site.router() for _ in range(3)]
    before, delays = writes(cluster), []
    for n in range(12):
        order, names = ("release", []) if n % 2 else ("quarantine", ["acme"])
        started = time.monotonic()
        routers[n % 3].admin("POST", f"/v1/tenants/acme/{order}")
        await_quarantined(routers, names)
        delays.append(time.monotonic() - started)
    print("seconds until every router agreed:", *(f"{delay:.3f}" for delay in sorted(delays)))
    assert max(delays) < 2
    assert writes(cluster) - before == 12


def test_an_order_expires_everywhere_and_is_then_dropped(site):
    site.install()
    first, second = site.router(), site.router()
    first.admin("POST", "/v1/tenants/brief/quarantine?for=3s")
    await_quarantined([second], ["brief"])
    assert second.tenant("brief")["manual"]
    await_quarantined([first, second], [])
    second.admin("POST", "/v1/tenants/later/quarantine")
    wait_until(lambda: rulings(site) == {"later": "manual"})


def test_a_router_that_was_away_catches_up_and_an_upgrade_keeps_the_rulings(site):
    site.install()
    first, away = site.router(), site.router()
    first.admin("POST", "/v1/tenants/freed/quarantine")
    await_quarantined([away], ["freed"])
    wait_until((away.folder / "state/verdicts.json").exists)
    away.kill()
    first.admin("POST", "/v1/tenants/freed/release")
    first.admin("POST", "/v1/tenants/held/quarantine")
    wait_until(lambda: rulings(site) == {"freed": "released", "held": "manual"})

    site.install(replicas=5)
    site.cluster.call("PATCH", site.rulings, {"data": {"note": "not a ruling"}})
    away.start()
    await_quarantined([first, away, site.router()], ["held"])


def test_a_verdict_reaches_a_router_that_saw_no_harm(site):
    site.install(config=CONFIG + 'quarantine.quiet = "5s"')
    workers = site.workers(["node-a", "node-b"] * 8)
    judge, other = site.router(), site.router()

    def poison_once():
        for n in range(40):
            judge.send(f"t{n}")
        judge.send("poison", "/?crash", "POST")
        wait_until(lambda: "down" in judge.states().values())
        for worker in workers.values():
            if worker.process.poll() is not None:
                worker.start()
        wait_until(lambda: set(judge.states().values()) == {"up"})
        return verdicts(judge)

    def verdicts(router):
        listed = json.loads(router.admin("GET", "/v1/quarantines"))["quarantines"]
        return [(one["tenant"], one["pattern"], one["manual"], one["state"]) for one in listed]

    wait_until(poison_once, limit=60)
    wait_until(lambda: verdicts(other) == [("poison", "POST /", False, "quarantined")])
    assert other.send("poison", "/?crash", "POST") == 429
    assert other.send("poison") in workers and other.quarantined() == []
    wait_until(lambda: verdicts(other) == [("poison", "POST /", False, "probation")])


def test_a_flood_of_rulings_makes_few_writes_of_bounded_size(cluster, site):
    site.install()
    routers = [site.router(), site.router()]
    before, started = writes(cluster), time.monotonic()

    def order(n):
        routers[n % 2].admin("POST", f"/v1/tenants/t{n}/quarantine")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(order, range(520)))
    order(520)
    order(521)
    wait_until(lambda: all({"t520", "t521"} <= set(router.quarantined()) for router in routers))
    assert writes(cluster) - before <= len(routers) * (1 + 2 * (time.monotonic() - started))
    assert len(rulings(site)) == 500


def test_a_reload_starts_the_sharing_and_the_count(site):
    site.install()
    first, late = site.router(), site.unstarted_router()
    first.admin("POST", "/v1/tenants/acme/quarantine")
    late.reconfigure(re.sub(r"\[kubernetes\]\n.*\n.*\n", "", late.config))
    late.start()
    late.report(ready=True)
    wait_until(lambda: first.metric("iris_routers ") == 2 and rulings(site))
    assert (late.metric("iris_routers "), late.quarantined()) == (1, [])
    late.reconfigure(late.config)
    wait_until(lambda: (late.metric("iris_routers "), late.quarantined()) == (2, ["acme"]))
