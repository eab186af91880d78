"""A graph is a program: find the ops that would reach outside the run."""

import re
from collections.abc import Iterable
from typing import Any

from tfgauge.base import files
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.graphdef.nodes import Node, attr, functions_of

_EFFECTS = {
    "writes files": r"WriteFile|Save|SaveV2|SaveSlices|MergeV2Checkpoints"
    r"|Write\w*Summary|WriteGraph|Create\w+Writer|ImportEvent|\w*DatasetToTFRecord"
    r"|SaveDataset\w*|Snapshot\w*Dataset\w*|DistributedSave|CacheDataset\w*"
    r"|DebugIdentityV2|DebugNumericSummaryV2|\w*SqlDataset|\w*LMDB\w+",
    "calls back into Python": r"\w*PyFunc\w*",
    "uses the network": r"\w*Rpc\w*|\w*DataService\w+|RegisterDataset\w*"
    r"|RemoteCall|Collective\w+|_?(Host)?(Send|Recv)"
    r"|\w*(BigQuery|Bigtable|Gcs|Kafka|Kinesis)\w+|IO>\w+",
    "ends the process": "Abort",
}
_PATTERNS = {effect: re.compile(ops) for effect, ops in _EFFECTS.items()}
READS_FILES = re.compile(
    r"ReadFile|\w*MatchingFiles\w*|ImmutableConst|Restore\w*|\w*FromTextFile\w*"
    r"|\w*(TFRecord|TextLine|CSV|FixedLengthRecord|Load)Dataset\w*|ReaderRead\w*"
    r"|LoadAndRemapMatrix|GenerateVocabRemapping|RecordInput"
)


def effect(node: Node) -> str:
    """What this node does outside the run, or ''."""
    if node.op == "PrintV2":
        stream = attr(node, "output_stream")
        return "writes files" if "://" in stream else ""
    if node.op.startswith("Debug") and attr(node, "debug_urls"):
        return "writes files"
    return next(
        (e for e, ops in _PATTERNS.items() if ops.fullmatch(node.op)), ""
    )


def is_remote(text: bytes) -> bool:
    path = text[:200].decode(errors="replace")
    return files.has_scheme(path) and not path.startswith(("file:", "ram:"))


def _texts(node: Node) -> Iterable[bytes]:
    for value in node.attr.values():
        yield value.s
        yield from value.tensor.string_val


def check(nodes: Iterable[Node], graph: Any, fed: Iterable[bytes] = ()) -> None:
    """Refuse these nodes if they, or functions they call, have side effects."""
    nodes = list(nodes)
    nodes += [n for f in functions_of(nodes, graph) for n in f.node_def]
    found = [f"{n.name} ({n.op}) {e}" for n in nodes if (e := effect(n))]
    readers = [node for node in nodes if READS_FILES.fullmatch(node.op)]
    texts = (
        [*fed, *(t for node in nodes for t in _texts(node))] if readers else []
    )
    for text in filter(is_remote, texts):
        found.append(
            f"{readers[0].name} ({readers[0].op}) may use the network to read "
            f"{text[:200].decode(errors='replace')}"
        )
    if found:
        raise UserError(
            f"This graph was not run: {name_a_few(found, 3)}.\nPass "
            "--allow_side_effects if you trust it, or choose other outputs."
        )
