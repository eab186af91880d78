"""Follow a TFLite job: from shapes, and what those leave open from one run."""

from tfgauge.base.errors import Damaged, UserError, name_a_few, without_advice
from tfgauge.base.shapes import shapes_fit
from tfgauge.formulas.rules import Unknown
from tfgauge.graph import description
from tfgauge.graph.job import Feed, Job
from tfgauge.lite import jobs, outputs
from tfgauge.lite.interpreter import CannotRunError, LiteRunner
from tfgauge.lite.operands import Clash, Operand
from tfgauge.lite.walk import Known, Walk
from tfgauge.lite_files.contents import Tensor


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
