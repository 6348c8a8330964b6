"""Three hosts with a sidecar each, under load, as hosts fail and a tenant kills workers."""

from collections import Counter
from contextlib import ExitStack

import pytest

from conftest import wait_until

from .containers import WAIT_LIMIT
from .fleet import HOSTS, WORKERS, Fleet
from .load import Load

TENANTS = [f"t{n}" for n in range(24)]
MIXED = ["GET", "GET", "GET", "POST"]
# What the router says of a request that it had sent to a worker.
LOST_IN_FLIGHT = {"502 worker closed", "504 worker timeout"}


def agreed_footprints(fleet, hosts, tenants=TENANTS):
    first, *others = [{name: fleet.footprint(host, name) for name in tenants} for host in hosts]
    assert all(other == first for other in others)
    assert all(Counter(name[0] for name in found) == Counter(HOSTS * 2) for found in first.values())
    return first


def test_a_sidecar_with_room_uses_its_own_hosts_workers(fleet):
    # A worker that is ramping up sends some of its traffic elsewhere.
    fleet.wait_until_whole({"up"})
    for host, port in fleet.http.items():
        with Load([port], TENANTS, MIXED) as load:
            load.wait_for(10)
        assert load.failures() == []
        assert {outcome.worker[0] for outcome in load.outcomes if outcome.worker} == {host}


@pytest.mark.parametrize("fault", [Fleet.stopped, Fleet.cut_off])
def test_losing_a_host_costs_other_sidecars_only_posts_in_flight(fleet, fault):
    def failed_attempts():
        return sum(worker["failures"] for worker in fleet.workers("ab", "c"))

    footprints, failed_before = agreed_footprints(fleet, HOSTS), failed_attempts()
    with ExitStack() as trouble:
        # Otherwise these two would have nothing on host c to lose.
        for host in "ab":
            trouble.enter_context(fleet.without_own_workers(host))
        with Load([fleet.http["a"], fleet.http["b"]] * 12, TENANTS, MIXED) as load:
            load.wait_for(200)
            assert load.failures() == []
            trouble.enter_context(fault(fleet, "c"))
            fleet.wait_until_seen("ab", "c", {"down"})
            noticed = load.mark()
            load.wait_for(200)
        assert failed_attempts() > failed_before
        assert agreed_footprints(fleet, "ab") == footprints
    fleet.wait_until_whole()
    assert agreed_footprints(fleet, HOSTS) == footprints

    sent = {outcome.target: outcome for outcome in load.outcomes}
    deliveries = [(worker, sent[target]) for worker, target in fleet.deliveries() if target in sent]
    assert all(worker in footprints[request.tenant] for worker, request in deliveries)
    posts = Counter(request for _, request in deliveries if request.method == "POST")
    assert set(posts.values()) == {1}

    print(f"{len(load.failures())} of {len(load.outcomes)} requests failed")
    assert [lost for lost in load.failures() if lost.method != "POST"] == []
    on_survivors = {request for worker, request in deliveries if worker[0] != "c"}
    for lost in load.failures():
        assert lost.problem in LOST_IN_FLIGHT and lost.number < noticed, lost
        assert lost not in on_survivors


def test_a_host_that_is_cut_off_serves_from_its_own_workers(fleet):
    footprints = agreed_footprints(fleet, HOSTS)
    with fleet.cut_off("c"):
        fleet.wait_until_seen("c", "ab", {"down"})
        with Load([fleet.http["c"]] * 4, TENANTS, MIXED) as load:
            load.wait_for(40)
        assert agreed_footprints(fleet, HOSTS) == footprints
    assert load.failures() == []


def test_a_poison_tenant_at_every_sidecar_stays_in_its_footprint_and_is_quarantined(fleet):
    footprint = agreed_footprints(fleet, HOSTS, ["poison"])["poison"]
    ports = list(fleet.http.values())

    def verdicts():
        events = [(host, event) for host in HOSTS for event in fleet.ask(host, "events")["events"]]
        return {
            (host, event.get("tenant"))
            for host, event in events
            if event["kind"].endswith("_quarantined")
        }

    everywhere = {(host, "poison") for host in HOSTS}
    with Load(ports * 4, TENANTS, ["GET"]) as others:
        others.wait_for(200)
        with Load(ports, ["poison"], ["GET"], "/?crash&"):
            wait_until(lambda: verdicts() >= everywhere, WAIT_LIMIT)
        others.wait_for(100)
    assert verdicts() == everywhere

    hit = [worker for worker, target in fleet.deliveries() if "crash" in target]
    print(f"{len(hit)} crashes; {len(others.failures())} of {len(others.outcomes)} others failed")
    assert set(hit) <= footprint and {worker[0] for worker in hit} == set(HOSTS)
    # Loose, since the drills measure this. Without shards, most of them would fail.
    assert len(others.failures()) < len(others.outcomes) / 20

    fleet.wait_until_whole()
    assert {name for name in WORKERS if fleet.services[name].inspect()["RestartCount"]} == set(hit)
