import itertools
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from conftest import wait_until

pytestmark = pytest.mark.kubernetes

TENANTS = [f"t{n}" for n in range(20)]


def footprints(router):
    return {tenant: router.footprint(tenant) for tenant in TENANTS}


def await_workers(router, names):
    wait_until(lambda: router.workers().keys() == set(names))


def await_state(router, name, state):
    wait_until(lambda: router.states().get(name) == state)


def await_idle(router, name):
    wait_until(lambda: router.workers()[name]["in_flight"] == 0)


def test_scaling_moves_only_what_it_must_and_routers_agree(site):
    site.install()
    first = site.router()
    assert first.send("t0") == 503
    workers = site.workers(["node-a", "node-b"] * 3)
    await_workers(first, workers)
    before = footprints(first)
    assert {worker["layer"] for worker in first.workers().values()} == {"zone-1", "zone-2"}
    assert all(first.send(tenant) in before[tenant] for tenant in TENANTS)

    added = site.worker("node-a")
    await_workers(first, [*workers, added.name])
    after = footprints(first)
    assert set().union(*(after[tenant] - before[tenant] for tenant in TENANTS)) == {added.name}
    assert footprints(site.router()) == after

    added.terminate()
    added.remove()
    await_workers(first, workers)
    assert footprints(first) == before


def test_routers_count_each_other(site):
    site.install()
    routers = [site.router() for _ in range(3)]
    wait_until(lambda: all(router.metric("iris_routers ") == 3 for router in routers))
    routers.pop().remove()
    wait_until(lambda: all(router.metric("iris_routers ") == 2 for router in routers))


def test_a_rolling_update_fails_no_request(site):
    site.install()
    old, new = site.workers(["node-a"] * 4), []
    router, done = site.router(), Event()

    def load():
        tenants = itertools.islice(itertools.cycle(TENANTS), 20_000)
        return [router.send(tenant, method="POST") for tenant in tenants if not done.is_set()]

    with ThreadPoolExecutor() as pool:
        answers = pool.submit(load)
        try:
            # Pods that are still starting must not fill anyone's shard.
            new = [site.worker("node-a", ready=False) for _ in old]
            for starting, leaving in zip(new, old.values(), strict=True):
                starting.start()
                starting.report(ready=True)
                await_state(router, starting.name, "up")
                leaving.terminate()
                await_state(router, leaving.name, "terminating")
                await_idle(router, leaving.name)
                leaving.remove()
            await_workers(router, [worker.name for worker in new])
        finally:
            done.set()
    assert [answer for answer in answers.result() if isinstance(answer, int)] == []
    assert set(answers.result()) & old.keys() and set(answers.result()) - old.keys()


def test_a_terminating_worker_is_a_last_resort_and_its_requests_finish(site):
    site.install()
    workers = site.workers(["node-a"] * 3)
    router = site.router()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(router.send, "t0", "/?sleep=4s", "POST")
        wait_until(lambda: any(worker["in_flight"] for worker in router.workers().values()))
        [name] = [name for name, worker in router.workers().items() if worker["in_flight"]]
        leaving = workers.pop(name)
        leaving.terminate()
        await_state(router, name, "terminating")
        assert router.footprint("t0") == workers.keys()
        assert {router.send("t0") for _ in range(20)} <= workers.keys()

        for other in workers.values():
            other.report(ready=False)
            await_state(router, other.name, "unready")
        assert router.send("t0") == name

        leaving.report(ready=False)
        await_workers(router, workers)
        assert router.send("t0") == 503
        assert slow.result() == name


def test_a_tenant_that_crashes_its_workers_gets_no_fresh_ones_until_grace_ends(site):
    site.install(discovery={"web": {"service": "web", "grace": "5s"}})
    workers = site.workers(["node-a"] * 5)
    router = site.router()
    shard = router.footprint("poison")
    reported, silent = (workers[name] for name in shard)
    for _ in shard:
        router.send("poison", "/?crash", "POST")
    await_state(router, silent.name, "down")
    changes = router.log().count("discovered workers")
    reported.report(ready=False)
    wait_until(lambda: router.log().count("discovered workers") > changes)
    assert (router.footprint("poison"), router.send("poison")) == (shard, 503)

    # One is deleted after its crash. The other leaves the Service while Kubernetes thinks it ready.
    reported.remove()
    site.cluster.call("PATCH", silent.path, {"metadata": {"labels": None}})
    wait_until(lambda: "vanished=2" in router.log())
    assert (router.footprint("poison"), router.send("poison")) == (shard, 503)

    await_workers(router, workers.keys() - shard)
    assert router.send("poison") in workers.keys() - shard


def test_routers_outlast_the_api_server(cluster, site):
    site.install()
    workers = site.workers(["node-a", "node-b"] * 3)
    steady, restarted, fresh = site.router(), site.router(), site.unstarted_router()
    before = footprints(steady)
    wait_until((restarted.folder / "state/members.json").exists)

    cluster.stop_api()
    restarted.kill()
    restarted.start()
    fresh.start()
    wait_until(lambda: restarted.passes("readinessProbe"))
    routers = [steady, restarted, fresh]
    wait_until(lambda: all(router.metric("iris_discovery_errors_total") for router in routers))
    for router in steady, restarted:
        assert all(router.send(tenant) in before[tenant] for tenant in TENANTS)
    assert not fresh.passes("readinessProbe")
    steady.admin("POST", "/v1/tenants/t0/quarantine")

    cluster.start_api()
    added = site.worker("node-a")
    for router in routers:
        await_workers(router, [*workers, added.name])
    wait_until(lambda: all(router.quarantined() == ["t0"] for router in routers))
    wait_until(lambda: fresh.passes("readinessProbe"))
