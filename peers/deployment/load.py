"""Clients that each keep one connection and never retry, and a record of what they got."""

import http.client
import itertools
import json
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from conftest import wait_until

from .containers import WAIT_LIMIT, connect

# Between a client's requests, so that one that is refused at once does not spin.
PAUSE = 0.02
# Ends the load of a test that is stuck.
MAX_REQUESTS = 200_000
# Shared by all loads, so that a line in a worker's log belongs to one request.
NUMBERS = itertools.count()


@dataclass(frozen=True)
class Outcome:
    number: int
    tenant: str
    method: str
    target: str
    # The worker that answered with 200, or else what went wrong.
    worker: str | None
    problem: str | None


class Load:
    """Runs while it is entered, with a client for each item of `ports`."""

    def __init__(
        self, ports: list[int], tenants: Sequence[str], methods: Sequence[str], path: str = "/?"
    ) -> None:
        self.tenants, self.methods, self.path = tenants, methods, path
        self.outcomes: list[Outcome] = []
        self.ended = threading.Event()
        self.clients = [threading.Thread(target=self.ask, args=pair) for pair in enumerate(ports)]

    def __enter__(self) -> Self:
        for client in self.clients:
            client.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ended.set()
        for client in self.clients:
            client.join()

    def mark(self) -> int:
        """Requests that start from now on have higher numbers."""
        return next(NUMBERS)

    def wait_for(self, requests: int) -> None:
        """Until that many more have started and ended."""
        mark = self.mark()
        wait_until(lambda: sum(o.number > mark for o in self.outcomes) >= requests, WAIT_LIMIT)

    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.problem]

    def ask(self, seed: int, port: int) -> None:
        dice, connection = random.Random(seed), connect(port)
        while not self.ended.wait(PAUSE) and (number := next(NUMBERS)) < MAX_REQUESTS:
            tenant, method = dice.choice(self.tenants), dice.choice(self.methods)
            target, worker, problem = f"{self.path}{number}", None, None
            try:
                connection.request(method, target, headers={"Host": f"{tenant}.example.test"})
                response = connection.getresponse()
                body = response.read()
                if response.status == 200:
                    worker = json.loads(body)["worker"]
                else:
                    problem = f"{response.status} {body.decode().strip()}"
            except (OSError, http.client.HTTPException) as error:
                problem = repr(error)
                connection.close()
            self.outcomes.append(Outcome(number, tenant, method, target, worker, problem))
        connection.close()
