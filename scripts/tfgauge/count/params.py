"""Which of a job's variables and constants are its params."""

import re

from tfgauge.base.data_types import dtype_name
from tfgauge.checkpoints import roles
from tfgauge.checkpoints.graph_constants import is_weight_type, weight_constants
from tfgauge.checkpoints.store import Tensor
from tfgauge.graph.job import Job
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.names import is_control
from tfgauge.graphdef.nodes import attr, declared_dtype, declared_shape
from tfgauge.graphdef.walk import Use

_STATISTIC_NAME = re.compile(
    "moving_|running_|EMA|MovingAverage|(/|_)(mean|variance)$"
)
# What stands between a variable and the op that computes with it.
_READS = {*op_types.ALIASES, *op_types.MERGES, "ReadVariableOp"}


def _weight_variables(job: Job) -> dict[str, bool]:
    """The variables that are weights, and whether each is trainable."""
    tensors = {}
    for name, node in job.nodes.items():
        if node.op in op_types.VARIABLES and is_weight_type(
            declared_dtype(node)
        ):
            dtype = dtype_name(declared_dtype(node))
            shape = declared_shape(node) or ()
            tensors[name] = Tensor(name, dtype, shape, bytes=0)
    roles.assign(tensors)

    weights = {}
    for name, tensor in tensors.items():
        if job.model.trainable is None:  # the file does not say: go by the name
            is_statistic = _STATISTIC_NAME.search(name)
            trainable = tensor.role == "weights" and not is_statistic
        else:
            trainable = name in job.model.trainable
        if trainable or tensor.role in ("weights", "moving_averages"):
            weights[name] = trainable
    return weights


def _is_state(name: str, uses: list[Use]) -> bool:
    """What each run overwrites is a state, such as a stateful RNN's."""
    is_overwritten = any(
        user.op in op_types.ASSIGNS and position == 0 for user, position in uses
    )
    return is_overwritten and not _STATISTIC_NAME.search(name)


def find_params(job: Job) -> dict[str, bool]:
    """The weights that the outputs depend on, and whether each is trainable."""
    nodes = job.nodes
    users = walk.find_users(nodes)
    fetched = {
        walk.origin(nodes, tensor, _READS)
        for tensor in job.fetches
        if not is_control(tensor)
    }
    params = dict.fromkeys(weight_constants(nodes), False)
    handles = set()  # two nodes with one shared_name are one variable
    for name, trainable in _weight_variables(job).items():
        uses = walk.final_uses(users, name, _READS)
        is_used = bool(uses) or name in fetched
        if not trainable and _is_state(name, uses):
            is_used = False
        handle = attr(nodes[name], "shared_name") or name
        if (is_used or job.request.whole_graph) and handle not in handles:
            handles.add(handle)
            params[name] = trainable
    return params
