"""Follow a TFLite job: from shapes, and what those leave open from one run."""

from collections import defaultdict

from tfgauge.base.errors import (
    CannotRunError,
    Damaged,
    UserError,
)
from tfgauge.base.shapes import FREE, Shape, shapes_fit
from tfgauge.core import feed_plans
from tfgauge.core.feed_plans import Feed
from tfgauge.formulas.rules import Unknown
from tfgauge.lite import outputs
from tfgauge.lite.interpreter import LiteRunner
from tfgauge.lite.jobs import LiteJob
from tfgauge.lite.operands import Clash, Operand
from tfgauge.lite.walk import Known, Walk
from tfgauge.lite_files.contents import LiteTensor, Operator


def _fed(feed: Feed, tensor: LiteTensor) -> Operand:
    """Its values are a constant only if the user gave them."""
    if feed.fixed and outputs.can_hold_values(tensor, feed.shape):
        return Operand(feed.shape, feed.make())
    return Operand(feed.shape)


def _walk(job: LiteJob, seen: Known) -> Walk:
    file = job.file
    first = job.signature.subgraph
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
        advice = feed_plans.advice_on(job.feeds)
        raise UserError(f"{clash}.", advice) from None
    except UserError:  # which is a ValueError too
        raise
    except (Damaged, Unknown, LookupError, ValueError) as error:
        why = error if isinstance(error, Damaged) else "an op is malformed"
        raise UserError(f"{job.backend.path} is damaged: {why}.") from None
    return walk


def from_shapes(job: LiteJob) -> Walk:
    return _walk(job, seen={})


def from_a_run(job: LiteJob) -> Walk | None:
    """None, with a warning, if the interpreter does not take the model."""
    try:
        runner = LiteRunner(job, keeps_tensors=True)
        runner.run()
    except CannotRunError as error:
        job.warnings.append(error.cause)
        return None
    job.warnings += feed_plans.made_up_warning(job.feeds)
    return _walk(job, runner.tensors())


def with_old_sizes(job: LiteJob, walk: Walk) -> list[Operator]:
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
