"""Kernels that go wrong on purpose."""

from hesched.backends.backend import Backend
from hesched.pipeline import validating


def tamper(monkeypatch, op_name, action):
    """Follow one op's kernel, on any backend, with ``action(out)``."""
    bind = Backend.bind

    def tampered(backend, site, *inputs):
        call = bind(backend, site, *inputs)
        return (lambda: (call(), action(site.out))) if site.op.name == op_name else call

    monkeypatch.setattr(Backend, "bind", tampered)


def record_turns(monkeypatch):
    """A list that gets the number of each entrant of a validation as its turn begins."""
    turns, in_turns = [], validating.in_turns

    def noted(number, entrant):
        def run(count):
            if turns[-1:] != [number]:
                turns.append(number)
            return entrant.run(count)

        return entrant._replace(run=run)

    monkeypatch.setattr(
        validating, "in_turns", lambda entrants, *a, **k: in_turns([noted(*x) for x in enumerate(entrants)], *a, **k)
    )
    return turns
