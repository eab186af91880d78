"""Which node of a job a name in a trace stands for.

A trace of the job's own graph has the job's names. One that was recorded
elsewhere has the names that TensorFlow gave when it inlined the same functions
itself. Grappler's rewrites then derive new names from either.
"""

import functools
import re
from collections import defaultdict

from tfgauge.graphdef.inline import CallPath
from tfgauge.graphdef.nodes import Nodes

# TensorFlow numbers what it makes: while/body/_1/MatMul.
_NUMBERED_SCOPE = re.compile(r"/_\d+(?=/)")
# What rewrites put before the name of the node that they replace.
_REWRITE_PREFIX = re.compile(
    r"(ArithmeticOptimizer/[A-Za-z]+_((Leaf|Internal)_\d+_|Add_|Mul_)?"
    r"|ConstantFolding\w*/|^Func/)"
)
_LAST_WORD = re.compile(r"[/_-]?[^/_-]*$")


class TraceNames:
    def __init__(self, nodes: Nodes, call_paths: dict[str, CallPath]) -> None:
        self._nodes = nodes
        self._call_paths = call_paths

    @functools.cached_property
    def _by_tensorflow_name(self) -> dict[str, str]:
        """A function that TensorFlow runs as a call is traced with no prefix,
        so each end of a call path is a name too, if only one node has it."""
        candidates = defaultdict(list)
        whole = {}
        for name, path in self._call_paths.items():
            whole["/".join(path)] = name
            for start in range(1, len(path)):
                candidates["/".join(path[start:])].append(name)
        ends = {
            end: names[0]
            for end, names in candidates.items()
            if len(names) == 1
        }
        return ends | whole

    def node_named(self, traced: str) -> str | None:
        """The node that this is, whatever else it may have absorbed."""
        if traced in self._nodes:
            return traced
        name = self._by_tensorflow_name.get(_NUMBERED_SCOPE.sub("", traced))
        return name if name in self._nodes else None

    def node_behind(self, traced: str) -> str | None:
        """The node that this is, or that a rewrite made it from."""
        if name := self.node_named(traced):
            return name
        stem = _REWRITE_PREFIX.sub("", traced)
        while stem:
            if name := self.node_named(stem):
                return name
            stem = _LAST_WORD.sub("", stem, count=1)
        return None
