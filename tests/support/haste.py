"""No test asserts on a time, so none spends time on making one accurate."""

from contextlib import nullcontext
from types import SimpleNamespace

from hesched.profiling import interference
from hesched.runtime import lanes, timing


def hasten(patch):
    for name in ("_WARM_UP_S", "_TURN_S", "_ROUND_S", "_PATIENCE"):
        patch(timing, name, 0.0)
    # Tests run side by side. The probe would give its core away in every reading, and a waiting lane would hog it.
    patch(timing, "Probe", lambda cores: nullcontext(SimpleNamespace(are_calm=lambda cores: True)))
    patch(lanes, "SPIN_NS", 50_000)
    # Every profile into an empty database measures the cores' interference, which takes far longer than a tiny graph.
    patch(interference, "_CHANNELS", 16)
