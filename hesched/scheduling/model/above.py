"""The one way up from the lowest layer.

``problem.evaluate``, ``problem.plan`` and ``plan.move`` are methods because that is where users look for them. Their
work needs the simulator, which is built on Problem and Plan. So they hand it on, to a module loaded at the call.
"""

from importlib import import_module
from typing import Any


def evaluation() -> Any:
    return import_module("hesched.scheduling.evaluation")
