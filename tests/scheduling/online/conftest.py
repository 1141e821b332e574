import random

import pytest

import hesched as hs
from hesched.scheduling import scheduler as registry


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_USERS", {})


@pytest.fixture
def restless():
    """A policy that does all that one may: it places tasks ahead of time and late, moves them, and withdraws them."""

    @hs.policy("restless")
    def restless(problem, state):
        draw, remaining = state.memo.setdefault("draw", random.Random(0)), set(state.remaining)
        is_running = any(state.running(device) is not None for device in problem.devices)
        for task in problem.order:  # Every queue ends up in this order, so none can deadlock.
            if task in remaining:
                if not state.devices(task) or (is_running and draw.random() < 0.3):
                    state.withdraw(task)
                else:
                    state.place(task, draw.choice(state.devices(task)))

    return restless
