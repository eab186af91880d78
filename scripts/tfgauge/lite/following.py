"""Follow a TFLite job: from shapes, and what those leave open from one run."""

from collections import defaultdict

from tfgauge.base.errors import Damaged, UserError, name_a_few, without_advice
from tfgauge.base.shapes import FREE, Shape, shapes_fit
from tfgauge.formulas.rules import Unknown
from tfgauge.graph import description
from tfgauge.graph.job import Feed, Job
from tfgauge.lite import jobs, outputs
from tfgauge.lite.interpreter import CannotRunError, LiteRunner
from tfgauge.lite.operands import Clash, Operand
from tfgauge.lite.walk import Known, Walk
from tfgauge.lite_files.contents import Operator, Tensor


def _fed(feed: Feed, tensor: Tensor) -> Operand:
    """Its values are a constant only if the user gave them."""
    if feed.fixed and outputs.can_hold_values(tensor, feed.shape):
        return Operand(feed.shape, feed.make())
    return Operand(feed.shape)


def _walk(job: Job, seen: Known) -> Walk:
    file = jobs.file_of(job)
    first = jobs.signature_of(job).subgraph
    subgraph = file.subgraphs[first]
    feeds = {int(feed.node): feed for feed in job.feeds}
    is_resized = not all(
        shapes_fit(feed.shape, subgraph.tensors[index].signature)
        for index, feed in feeds.items()
    )
    walk = Walk(file, first, is_resized, seen)
    fed = [_fed(feeds[i], subgraph.tensors[i]) for i in subgraph.inputs]
    try:
        walk.run(first, fed)
    except Clash as clash:
        advice = description.input_advice(job, failed=None)
        raise UserError(f"{clash}.\n{advice}") from None
    except UserError:  # which is a ValueError too
        raise
    except (Damaged, Unknown, LookupError, ValueError) as error:
        why = error if isinstance(error, Damaged) else "an op is malformed"
        raise UserError(f"{job.model.path} is damaged: {why}.") from None
    return walk


def from_shapes(job: Job) -> Walk:
    return _walk(job, seen={})


def from_a_run(job: Job) -> Walk | None:
    """None, with a warning, if the interpreter does not take the model."""
    try:
        runner = LiteRunner(job, keeps_tensors=True)
        runner.run()
    except CannotRunError as error:
        job.warnings.append(f"{without_advice(error)}.")
        return None
    if made_up := [feed.name for feed in job.feeds if not feed.fixed]:
        job.warnings.append(
            "The counts may depend on the made-up values of "
            f"{name_a_few(made_up, 3)}. --set or -i NAME=@FILE gives real ones."
        )
    return _walk(job, runner.tensors())


def with_old_sizes(job: Job, walk: Walk) -> list[Operator]:
    """Where the file fixes a size, the converter has built it into loops and
    into the slices of unrolled ones. On a longer input they would stop short.
    """
    subgraph = walk.file.subgraphs[walk.first]

    def is_resized(index: int, shape: Shape) -> bool:
        """Other than from a batch of one."""
        stored = subgraph.tensors[index].signature
        if shape is not None and stored[:1] == (1,):
            stored = (FREE, *stored[1:])
        has_rank = subgraph.tensors[index].has_rank
        return has_rank and not shapes_fit(shape, stored)

    if not any(is_resized(int(feed.node), feed.shape) for feed in job.feeds):
        return []
    found = []
    slices = defaultdict(list)
    known = walk.tensors[walk.first]
    for operator in subgraph.operators:
        if operator.builtin.endswith("WHILE"):
            found.append(operator)
        elif operator.builtin in ("STRIDED_SLICE", "SLICE", "GATHER"):
            whole = operator.inputs[0]
            (part,) = operator.outputs
            is_longer = is_resized(whole, known.get(whole, Operand()).shape)
            if is_longer and not is_resized(part, known[part].shape):
                slices[whole].append(operator)
    # One slice may be the first or the last step, of any number.
    return found + [each[0] for each in slices.values() if len(each) > 2]
