"""Charge a timed run, which Grappler may have rewritten, to the table's ops."""

from collections.abc import Container

from tfgauge.base.errors import name_a_few
from tfgauge.base.reach import reach
from tfgauge.count import masks
from tfgauge.count.records import Record, Table
from tfgauge.formulas import free_ops
from tfgauge.graph.job import Job
from tfgauge.graphdef import op_types, walk
from tfgauge.graphdef.names import is_control, node_of
from tfgauge.graphdef.nodes import by_name
from tfgauge.graphdef.trace_names import TraceNames
from tfgauge.run.traces import Usage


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


def _untimed_products(table: Table, job: Job) -> list[str]:
    """Products that must have run, and have no time.

    A product of constants alone is left out, since it is folded before the run.
    So is one that repeats a product which has a time, since the two are merged.
    """
    users = walk.find_users(job.nodes)
    varying = [feed.node for feed in job.feeds]
    varying += [r.name for r in table.needed if r.type in op_types.VARIABLES]
    unfolded = reach(varying, lambda n: [use.node.name for use in users[n]])

    def signature(record: Record) -> tuple[str, ...]:
        tensors = [t for t in record.inputs[:1] if not is_control(t)]
        # Equal constants are merged too, but two variables never are.
        sources = [
            masks.stored_behind(job.nodes, tensor)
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


def _report_gaps(table: Table, job: Job, unmatched: list[str]) -> None:
    """Warn of what has no time, and add XLA's products to table.untimed."""
    if table.untimed:
        job.warnings.append(
            "Per-op times are partial. The trace has no time for "
            f"{name_a_few(table.untimed, 3)}, which must have run."
        )
    if modules := {record.inside for record in table.needed if record.inside}:
        table.untimed += [r.name for r in table.needed if r.inside and r.macs]
        job.warnings.append(
            "Per-op times are partial. XLA runs a module as one op, so its "
            f"layers' time is in {name_a_few(sorted(modules), 3)}."
        )
    if unmatched:
        job.warnings.append(
            "Per-op times are partial. The trace has work that is no op of "
            f"this computation: {name_a_few(unmatched, 3)}."
        )


def charge(table: Table, job: Job, usages: dict[str, Usage]) -> None:
    """Set each record's usage, and table.untimed.

    What no op accounts for gets a record of its own, so that no time is lost.
    """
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
        is_work = usage.type not in free_ops.FREE
        if owner is None or (is_work and owner.type == "NoOp"):
            owner = Record(traced, usage.type or "?", [], runs=usage.runs)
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
    _report_gaps(table, job, unmatched)
