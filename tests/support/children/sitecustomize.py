"""Python runs this as it starts, so that the workers of experiments and the kernels of notebooks make haste too."""

import runpy
import sys
from pathlib import Path

if any("hesched.experiment.execution.worker" in word or "ipykernel" in word for word in sys.orig_argv):
    runpy.run_path(str(Path(__file__).parents[1] / "haste.py"))["hasten"](setattr)
