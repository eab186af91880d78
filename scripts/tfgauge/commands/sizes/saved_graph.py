"""What the graph beside a checkpoint says of it, read without TensorFlow: which
constants make that graph big, and which variables are an optimizer's slots."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from tfgauge.base import files
from tfgauge.base.errors import Damaged, UserError
from tfgauge.base.tables import show_size
from tfgauge.readers import locate
from tfgauge.readers.checkpoints import roles
from tfgauge.readers.checkpoints.encoding import (
    read_fields,
    submessages,
    text_field,
)
from tfgauge.readers.checkpoints.store import LARGE_BYTES, Store
from tfgauge.readers.protos import op_types, proto_files
from tfgauge.readers.protos.nodes import is_control, node_of
from tfgauge.readers.protos.walk import reach

_MOST_WARNINGS = 5
_PARTITION = re.compile(r"/part_\d+")
_READS = {*op_types.ALIASES, "ReadVariableOp"}
_SAVES_OR_ASKS = op_types.any_of(r"Save\w* \w+Initialized(Op)?")

# Field numbers.
_SAVED_MODEL_META_GRAPH = 2
_META_GRAPH_DEF = 2
_META_COLLECTION = 4
_ENTRY_KEY = 1
_ENTRY_VALUE = 2
_COLLECTION_BYTES = 2
_LIST_ITEM = 1
_VARIABLE_NAME = 1
_GRAPH_NODE = 1
_GRAPH_LIBRARY = 2
_LIBRARY_FUNCTION = 1
_FUNCTION_NODE = 3
_NODE_NAME = 1
_NODE_OP = 2
_NODE_INPUT = 3


def _meta_graphs(path: str) -> list[bytes]:
    if os.path.basename(path) in locate.SAVED_MODEL_NAMES:
        return submessages(files.read(path), _SAVED_MODEL_META_GRAPH)
    return [files.read(path)]


# Large constants.


def _large(message: bytes, number: int) -> list[bytes]:
    return [m for m in submessages(message, number) if len(m) >= LARGE_BYTES]


def _large_nodes(meta_graph: bytes) -> Iterator[bytes]:
    for graph in _large(meta_graph, _META_GRAPH_DEF):
        yield from _large(graph, _GRAPH_NODE)
        for library in _large(graph, _GRAPH_LIBRARY):
            for function in _large(library, _LIBRARY_FUNCTION):
                yield from _large(function, _FUNCTION_NODE)


def large_constants(path: str) -> list[tuple[int, str]]:
    """The bytes and the name of each, largest first. An XLA module counts as
    one, since it has its constants inside it."""
    if not files.is_file(path) or files.size(path) < LARGE_BYTES:
        return []
    constants = []
    try:
        for meta_graph in _meta_graphs(path):
            for node in _large_nodes(meta_graph):
                if text_field(node, _NODE_OP) in ("Const", "XlaCallModule"):
                    constants.append((len(node), text_field(node, _NODE_NAME)))
    except Damaged:  # as a graph in text is, too
        return []
    return sorted(constants, reverse=True)


def bloat_warnings(path: str) -> list[str]:
    """A warning for each of the largest constants, if the .meta is there."""
    return [
        f"{path} is bloated by the constant {name} ({show_size(size)}). "
        "Feed such a value, or load it from a checkpoint."
        for size, name in large_constants(path)[:_MOST_WARNINGS]
    ]


# Slots.


def _trainable(meta_graph: bytes) -> Iterator[str]:
    for entry in submessages(meta_graph, _META_COLLECTION):
        if text_field(entry, _ENTRY_KEY) != "trainable_variables":
            continue
        for collection in submessages(entry, _ENTRY_VALUE):
            for listed in submessages(collection, _COLLECTION_BYTES):
                for variable in submessages(listed, _LIST_ITEM):
                    yield node_of(text_field(variable, _VARIABLE_NAME))


class _Graph:
    """Only what it takes to see what is done with each variable."""

    def __init__(self, meta_graphs: list[bytes]) -> None:
        # By its name in a checkpoint, which joins a variable's partitions.
        self.variables: dict[str, str] = {}
        self._ops: dict[str, str] = {}
        self._uses: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self._trainable: set[str] = set()
        for meta_graph in meta_graphs:
            self._trainable.update(_trainable(meta_graph))
            for graph in submessages(meta_graph, _META_GRAPH_DEF):
                for node in submessages(graph, _GRAPH_NODE):
                    self._add(node)

    def _add(self, node: bytes) -> None:
        texts = defaultdict(list)
        for number, value in read_fields(node):
            if number <= _NODE_INPUT and isinstance(value, bytes):
                texts[number].append(value.decode(errors="replace"))
        name = "".join(texts[_NODE_NAME])
        self._ops[name] = "".join(texts[_NODE_OP])
        for place, tensor in enumerate(texts[_NODE_INPUT]):
            if not is_control(tensor):
                self._uses[node_of(tensor)].append((name, place))
        if self._ops[name] in op_types.VARIABLES:
            self.variables[_PARTITION.sub("", name)] = name

    def _writes(self, name: str) -> bool:
        return bool(op_types.WRITES_VARIABLE.fullmatch(self._ops[name]))

    def _users(self, name: str) -> list[str]:
        """Those that its value goes on to. It ends in a write."""
        uses = [] if self._writes(name) else self._uses[name]
        return [user for user, _ in uses]

    def _reads(self, name: str) -> list[str]:
        return [user for user in self._users(name) if self._ops[user] in _READS]

    def is_weight(self, variable: str) -> bool:
        """Is it trained, or computed with and never updated? An optimizer's op
        takes a slot after the weight that it updates. Without such an op, a
        slot's next value is made from its last."""
        if variable in self._trainable:
            return True
        writes = set()
        arithmetic = set()
        for read in reach([variable], self._reads):
            for user, place in self._uses[read]:
                op = self._ops[user]
                if self._writes(user) and "Apply" in op:
                    return place == 0
                if self._writes(user):
                    writes.add(user)
                elif op not in _READS and not _SAVES_OR_ASKS.fullmatch(op):
                    arithmetic.add(user)
        is_updated = not writes.isdisjoint(reach(arithmetic, self._users))
        return bool(arithmetic) and not is_updated


def _graph_beside(prefix: str) -> str | None:
    """A checkpoint's own .meta, its SavedModel, or else another step's."""
    folder = os.path.dirname(prefix)
    paths = [prefix + ".meta"]
    if os.path.basename(prefix) == "variables":
        for name in locate.SAVED_MODEL_NAMES:
            paths.append(os.path.join(os.path.dirname(folder), name))
            paths.append(os.path.join(folder, name))
    paths += locate.files_ending(folder, (".meta",))
    return next(filter(files.is_file, paths), None)


def _read_graph(path: str) -> _Graph:
    try:
        return _Graph(_meta_graphs(path))
    except Damaged:  # it may be text, which takes TensorFlow to read
        metas = proto_files.parse(path).meta_graphs
        return _Graph([meta.SerializeToString() for meta in metas])


def correct_slots(store: Store) -> None:
    """A tensor that is only named like a slot becomes a weight again."""
    slots = [
        tensor
        for name, tensor in store.tensors.items()
        if tensor.role == "optimizer" and roles.variable_of(name, store.tensors)
    ]
    path = _graph_beside(store.path) if slots else None
    if path is None:
        return
    try:
        graph = _read_graph(path)
    except UserError:  # the names are all that there is, as the report says
        return
    for tensor in slots:
        variable = graph.variables.get(tensor.name)
        if variable and graph.is_weight(variable):
            tensor.role = "weights"
