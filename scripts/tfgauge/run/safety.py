"""A graph is a program: find the ops that would reach outside the run."""

import itertools
from collections.abc import Iterable, Iterator

from tfgauge.base import files
from tfgauge.base.errors import UserError, name_a_few
from tfgauge.graphdef.nodes import GraphDef, Node, attr, functions_of
from tfgauge.graphdef.op_types import any_of

_WRITES_FILES = "writes files"
_EFFECTS = {
    _WRITES_FILES: any_of(r"""
        WriteFile Save SaveV2 SaveSlices MergeV2Checkpoints Write\w*Summary
        WriteGraph Create\w+Writer ImportEvent \w*DatasetToTFRecord
        SaveDataset\w* Snapshot\w*Dataset\w* DistributedSave CacheDataset\w*
        DebugIdentityV2 DebugNumericSummaryV2 \w*SqlDataset \w*LMDB\w+
    """),
    "calls back into Python": any_of(r"\w*PyFunc\w*"),
    "uses the network": any_of(r"""
        \w*Rpc\w* \w*DataService\w+ RegisterDataset\w* RemoteCall Collective\w+
        _?(Host)?(Send|Recv) \w*(BigQuery|Bigtable|Gcs|Kafka|Kinesis)\w+ IO>\w+
    """),
    "ends the process": any_of("Abort"),
}
_READS_FILES = any_of(r"""
    ReadFile \w*MatchingFiles\w* ImmutableConst Restore\w* \w*FromTextFile\w*
    \w*(TFRecord|TextLine|CSV|FixedLengthRecord|Load)Dataset\w* ReaderRead\w*
    LoadAndRemapMatrix GenerateVocabRemapping RecordInput
""")


def _effect_of(node: Node) -> str | None:
    """What this node does outside the run, besides reading."""
    if node.op == "PrintV2" and "://" in attr(node, "output_stream"):
        return _WRITES_FILES
    if node.op.startswith("Debug") and attr(node, "debug_urls"):
        return _WRITES_FILES
    for effect, pattern in _EFFECTS.items():
        if pattern.fullmatch(node.op):
            return effect
    return None


def reaches_outside(node: Node) -> bool:
    """Does this node have an effect, or read a file?"""
    return bool(_effect_of(node) or _READS_FILES.fullmatch(node.op))


def _strings_in(nodes: list[Node]) -> Iterator[bytes]:
    for node in nodes:
        for value in node.attr.values():
            yield value.s
            yield from value.tensor.string_val


def _remote_reads(nodes: list[Node], fed: Iterable[bytes]) -> Iterator[str]:
    """If any op reads files, any string could be the path that it reads."""
    readers = [node for node in nodes if _READS_FILES.fullmatch(node.op)]
    if not readers:
        return
    for string in itertools.chain(fed, _strings_in(nodes)):
        path = string[:200].decode(errors="replace")
        if files.is_remote(path):
            yield (
                f"{readers[0].name} ({readers[0].op}) may use the network to "
                f"read {path}"
            )


def check(
    nodes: Iterable[Node], graph: GraphDef, fed: Iterable[bytes] = ()
) -> None:
    """Refuse these nodes if they, or functions they call, have side effects.

    `graph` has the functions, and `fed` the strings that will be fed.
    """
    nodes = list(nodes)
    for function in functions_of(nodes, graph):
        nodes += function.node_def
    reasons = []
    for node in nodes:
        if effect := _effect_of(node):
            reasons.append(f"{node.name} ({node.op}) {effect}")
    reasons += _remote_reads(nodes, fed)
    if reasons:
        raise UserError(
            f"This graph was not run: {name_a_few(reasons, 3)}.\nPass "
            "--allow_side_effects if you trust it, or choose other outputs."
        )
