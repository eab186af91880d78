"""Run two models on the same inputs, and compare their outputs."""

from collections.abc import Iterable, Mapping

from tfgauge.base.errors import UserError, name_a_few
from tfgauge.base.tensor_types import Shape, show_shape
from tfgauge.commands.compare.comparison import Answers
from tfgauge.core.agreement import Comparer
from tfgauge.core.backend import Job
from tfgauge.core.feed_plans import Feed
from tfgauge.core.samples import Arrays, Samples


def _plain(name: str) -> str:
    """Without what converters add to a name."""
    return name.removeprefix("serving_default_").removesuffix(":0")


def _pair(
    what: str,
    old: Mapping[str, Shape],
    new: Mapping[str, Shape],
    synonyms: Iterable[tuple[str, str]] = (),
) -> dict[str, str]:
    """The new name for each old one: the same name, or else that of the only
    one with its shape. Their order is no evidence, since converters change it.
    """
    by_name = {_plain(name): name for name in new}
    pairs = {n: by_name[_plain(n)] for n in old if _plain(n) in by_name}
    if not pairs:
        pairs = {a: b for a, b in synonyms if a in old and b in new}
    old_left = {n: shape for n, shape in old.items() if n not in pairs}
    new_left = {n: shape for n, shape in new.items() if n not in pairs.values()}
    for name, shape in old_left.items():
        alike = [other for other in new_left if new_left[other] == shape]
        if len(alike) == list(old_left.values()).count(shape) == 1:
            pairs[name] = alike[0]
    shapes_match = all(old[name] == new[pairs[name]] for name in pairs)
    if shapes_match and len(pairs) == len(old) == len(new):
        return pairs

    def listed(shapes: Mapping[str, Shape]) -> str:
        named = [f"{name} {show_shape(shapes[name])}" for name in shapes]
        return name_a_few(named) or "none"

    raise UserError(
        f"their {what} cannot be paired: {listed(old)} against {listed(new)}"
    )


def _exported_names(old: Job, new: Job) -> list[tuple[str, str]]:
    """Keras exports a list's outputs as output_0, output_1 and so on."""

    def of_job(job: Job) -> list[tuple[str, str]]:
        return [
            (name, alias)
            for signature in job.backend.signatures.values()
            for name, tensor in signature.outputs.items()
            for alias, same in signature.aliases.items()
            if same == tensor
        ]

    return of_job(old) + [(alias, name) for name, alias in of_job(new)]


def _shapes(arrays: Arrays) -> dict[str, Shape]:
    return {name: array.shape for name, array in arrays.items()}


def _open_feeds(job: Job, samples: Arrays) -> dict[str, Feed]:
    """Those that are no setting, which a converter may have made a constant."""
    return {
        feed.name: feed
        for feed in job.feeds
        if not feed.is_a_setting or feed.name in samples
    }


def _handed_on(inputs: Arrays, pairs: list[tuple[Feed, Feed]]) -> Arrays:
    """One model's inputs, as the other takes the same real values."""
    handed = {}
    for source, feed in pairs:
        values = inputs[source.name]
        if source.scale:
            values = source.scale.to_real(values)
        handed[feed.name] = feed.taking(values)
    return handed


def _compare(samples: Samples, new: Job) -> Answers:
    old = samples.job
    for side, job in ("old", old), ("new", new):
        if job.why_not_real:
            raise UserError(f"in the {side} model, {job.why_not_real}")
    if old.batch_size != new.batch_size:
        size = max(old.batch_size, new.batch_size)
        raise UserError(f"their batch sizes differ. Try --batch_size {size}")
    old_feeds = _open_feeds(old, samples.arrays)
    new_feeds = _open_feeds(new, {})
    names = _pair(
        "inputs",
        {name: feed.shape for name, feed in old_feeds.items()},
        {name: feed.shape for name, feed in new_feeds.items()},
    )
    pairs = [(old_feeds[name], new_feeds[names[name]]) for name in names]
    # Made-up values must be within the range that a quantized input has.
    new_leads = not samples.are_real and any(f.scale for f in new.feeds)
    if new_leads:
        samples = Samples(new)
        pairs = [(new_feed, old_feed) for old_feed, new_feed in pairs]

    comparer = Comparer()
    keys: dict[str, str] = {}
    with old.start() as old_runner, new.start() as new_runner:
        for batch in samples.batches(range(len(samples))):
            inputs = [batch.inputs, _handed_on(batch.inputs, pairs)]
            old_inputs, new_inputs = inputs[::-1] if new_leads else inputs
            expected = old_runner.answer(old_inputs)
            given = new_runner.answer(new_inputs)
            shapes = _shapes(expected), _shapes(given)
            keys = keys or _pair("outputs", *shapes, _exported_names(old, new))
            comparer.add(batch, expected, {n: given[keys[n]] for n in keys})
    worst = comparer.worst()
    found: Answers = {
        "output_error": worst.output_error,
        "top1_agreement": worst.top1_agreement,
        "judged_samples": len(samples),
        "outputs": [
            {
                "name": name,
                "new_name": keys[name],
                "output_error": each.output_error,
                "top1_agreement": each.top1_agreement,
            }
            for name, each in comparer.by_output().items()
        ],
    }
    if worst.problem:
        found["output_problem"] = worst.problem
    return found


def compare(samples: Samples, new: Job) -> Answers:
    """`samples` are those of the old model. If the two cannot be compared, the
    answer says why."""
    try:
        return _compare(samples, new)
    except UserError as error:
        return {
            "output_error": None,
            "top1_agreement": None,
            "output_problem": error.cause.rstrip("."),
        }
