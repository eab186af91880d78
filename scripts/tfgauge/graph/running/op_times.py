"""Charge a timed run, which Grappler may have rewritten, to the table's ops."""

from collections.abc import Container

from tfgauge.base.errors import name_a_few
from tfgauge.core.formulas import op_lists
from tfgauge.core.table import Record, Table, Usage
from tfgauge.core.timing import RunMetadata
from tfgauge.graph.counting import params
from tfgauge.graph.job import GraphJob
from tfgauge.graph.running import traces
from tfgauge.graph.running.traces import TraceNames
from tfgauge.readers.protos import op_types, walk
from tfgauge.readers.protos.nodes import by_name, is_control, node_of
from tfgauge.readers.protos.walk import reach


def _product_fused_into(
    records: dict[str, Record], last: Record, ran: Container[str | None]
) -> Record:
    """A fused op has the name of its last part, but its product does the work.

    `ran` holds the names of the ops that the trace has.
    """

    def absorbed_by(name: str) -> list[str]:
        if records[name].macs:
            return []
        inputs = records[name].inputs
        sources = [node_of(t) for t in inputs if not is_control(t)]
        return [s for s in sources if s in records and s not in ran]

    names = sorted(reach([last.name], absorbed_by))
    parts = [last, *(records[name] for name in names)]
    return max(parts, key=lambda record: record.macs)


def _untimed_products(table: Table, job: GraphJob) -> list[str]:
    """Products that must have run, and have no time.

    A product of constants alone is left out, since it is folded before the run.
    So is one that repeats a product which has a time, since the two are merged.
    """
    users = walk.find_users(job.nodes)
    varying = [feed.node for feed in job.feeds]
    varying += [r.name for r in table.needed if r.type in op_types.VARIABLES]
    unfolded = walk.downstream(users, varying)

    def signature(record: Record) -> tuple[str, ...]:
        tensors = [t for t in record.inputs[:1] if not is_control(t)]
        # Equal constants are merged too, but two variables never are.
        sources = [
            params.stored_behind(job.nodes, tensor)
            for tensor in record.inputs[1:]
            if not is_control(tensor)
        ]
        return (
            record.type,
            str(record.macs),
            *(walk.origin(job.nodes, t) for t in tensors),
            *(n for n in sources if job.nodes[n].op in op_types.VARIABLES),
        )

    products = [r for r in table.needed if r.macs and r.name in unfolded]
    timed = {signature(r) for r in products if r.usage and r.usage.runs}
    return [r.name for r in products if signature(r) not in timed]


def _add_gaps(table: Table, unmatched: list[str]) -> None:
    """Say what has no time, and add XLA's products to table.untimed."""
    gaps = []
    if table.untimed:
        gaps.append(
            f"The trace has no time for {name_a_few(table.untimed, 3)}, which "
            "must have run."
        )
    if modules := {record.inside for record in table.needed if record.inside}:
        table.untimed += [r.name for r in table.needed if r.inside and r.macs]
        gaps.append(
            "XLA runs a module as one op, so its layers' time is in "
            f"{name_a_few(sorted(modules), 3)}."
        )
    if unmatched:
        gaps.append(
            "The trace has work that is no op of this computation: "
            f"{name_a_few(unmatched, 3)}."
        )
    table.gaps_in_times += [f"Per-op times are partial. {gap}" for gap in gaps]


def charge(table: Table, job: GraphJob, runs: list[RunMetadata]) -> None:
    """Set each record's usage to its median in these runs, and table.untimed.

    What no op accounts for gets a record of its own, so that no time is lost.
    """
    usages = traces.median_usages(runs)
    file_nodes = by_name(job.model.graph)
    names = TraceNames(file_nodes | job.nodes, job.call_paths)
    ran = {names.node_named(traced) for traced in usages}
    for record in table.needed:
        if not record.inside:
            record.usage = Usage()
    added = {}
    unmatched = []
    for traced, usage in usages.items():
        owner = table.records.get(names.node_behind(traced) or "")
        is_work = usage.type not in op_lists.FREE
        if owner is None or (is_work and owner.type == "NoOp"):
            owner = Record(traced, usage.type or "?", [], runs=usage.runs)
            owner.phase = job.step.phase_of(traced) if job.step else ""
            if traced in table.records:  # a call that ran as one op
                owner = table.records[traced]
            else:
                added[traced] = owner
            if op_types.LAYER.fullmatch(usage.type):
                unmatched.append(traced)
        elif op_types.LAYER.fullmatch(usage.type):
            owner = _product_fused_into(table.records, owner, ran)
        owner.usage = usage.plus(owner.usage or Usage())
        owner.device = usage.device
    table.untimed = _untimed_products(table, job)
    table.records |= added
    _add_gaps(table, unmatched)
    if traces.is_cut_off(runs[0]):
        table.gaps_in_times.append(
            "Per-op times are partial: TensorFlow cut the trace off."
        )
