"""The data of scheduling: a Problem and its parts, the decisions that a scheduler takes, and Plans and Traces.

Other folders import the common names from here.
"""

from hesched.scheduling.model.arrays import NONE, Flags, Floats, Groups, Index, Indices, group, unsigned
from hesched.scheduling.model.costs import Costs
from hesched.scheduling.model.executors import EXECUTORS, LINEAR, PARALLEL, Executor, Picker, executor_named
from hesched.scheduling.model.layouts import PERMUTE, Layouts, permute_name
from hesched.scheduling.model.machine import HOST, Curve, Interference, Links, Machine, Overheads, Power
from hesched.scheduling.model.objectives import Objective
from hesched.scheduling.model.placement import COPY, Copies, Placement, cannot_run, listed_copies, transfer_slots
from hesched.scheduling.model.plan import (
    Basis,
    Origin,
    Plan,
    TaskSlot,
    Timeline,
    Trace,
    TransferSlot,
    require_made_for,
    sketch,
)
from hesched.scheduling.model.problem import Problem
from hesched.scheduling.model.task_graph import (
    Dataflow,
    Duplicate,
    Item,
    Items,
    TaskGraph,
    ranks_of,
    ready_order,
    upward_ranks,
)
