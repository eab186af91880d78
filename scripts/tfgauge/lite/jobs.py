"""From a TFLite file to a Job. It has no nodes: job.model.lite has the ops."""

from absl import flags

from tfgauge.base import data_types
from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.base.shapes import FREE, element_count, shapes_fit, show_shape
from tfgauge.formats.model import Model, Signature
from tfgauge.graph import endpoints, given_inputs, made_up_values
from tfgauge.graph.given_inputs import GivenInput
from tfgauge.graph.job import Feed, Job, Request
from tfgauge.lite_files import contents
from tfgauge.lite_files.checks import MOST_ELEMENTS
from tfgauge.lite_files.contents import LiteFile, Tensor

FORMAT = "TFLite"


def as_model(file: LiteFile) -> Model:
    model = Model(file.path or "(in memory)", FORMAT, graph=None, lite=file)
    for key, signature in file.signatures.items():
        model.signatures[key] = Signature(
            inputs={name: name for name in signature.inputs},
            outputs={name: name for name in signature.outputs},
        )
    return model


def file_of(job: Job) -> LiteFile:
    assert job.model.lite is not None
    return job.model.lite


def signature_of(job: Job) -> contents.Signature:
    if job.request.signature and "" in job.model.signatures:
        raise UserError(f"{job.model.path} has no signatures.")
    key = endpoints.choose_signature(job.model, job.request)
    return file_of(job).signatures[key or ""]


def refuse(flag: str, why: str) -> UserError:
    return UserError(f"{flag} means nothing for a TFLite model: {why}.")


def refuse_given(given: flags.FlagValues, reasons: dict[str, str]) -> None:
    """For a script's own flags: why each means nothing, by its name."""
    for name, why in reasons.items():
        if given[name].present:
            raise refuse(f"--{name}", why)


def _refuse_flags(request: Request) -> None:
    of_keras = "it has no Keras layers"
    meaningless = [
        ("--model", request.weights, "its weights are inside it"),
        ("-o", request.outputs, "a run computes all of a signature's outputs"),
        ("--tags", request.tags, "it has no tags"),
        ("--train", request.train, "it has no gradients"),
        ("--op_library", request.op_libraries, "TensorFlow does not run it"),
        ("--import", request.imports, of_keras),
        ("--allow_code", request.allow_code, of_keras),
        ("--layer_output", request.layer_outputs, of_keras),
        (
            "--inter_op_threads",
            request.inter_op_threads,
            "its ops run one at a time. --intra_op_threads sets its threads",
        ),
    ]
    for flag, value, why in meaningless:
        if value:
            raise refuse(flag, why)


class _Inputs:
    """A signature's inputs, by their tensors' numbers."""

    def __init__(self, job: Job) -> None:
        self.job = job
        signature = signature_of(job)
        subgraph = file_of(job).subgraphs[signature.subgraph]
        self.tensors = {i: subgraph.tensors[i] for i in subgraph.inputs}
        self.names = {i: tensor.name for i, tensor in self.tensors.items()}
        self.names |= {index: name for name, index in signature.inputs.items()}

    def dtype(self, index: int) -> int:
        return data_types.NUMBERS.get(self.tensors[index].dtype, 0)

    def find(self, name: str) -> tuple[str, int]:
        """By its key in the signature, or by its tensor's own name."""
        for index, tensor in self.tensors.items():
            known = [self.names[index], tensor.name]
            if name in known or f"{name}:0" in known:
                return str(index), self.dtype(index)
        names = list(self.names.values())
        hint = did_you_mean(name, names) or f" It has {name_a_few(names, 8)}."
        raise UserError(f"{self.job.model.path} has no input {name}.{hint}")


def _given_shape(
    name: str, tensor: Tensor, given: GivenInput
) -> tuple[int, ...]:
    """As the interpreter does, this resizes even a size that is not free."""
    shape = given.shape
    if given.value is not None and given.value.ndim:
        if not shapes_fit(shape, given.value.shape):
            raise UserError(
                f"The values of {name} lack the shape given with -i."
            )
        shape = given.value.shape
    if shape is None:
        return tensor.signature
    if not tensor.has_rank:
        return shape
    if len(shape) != len(tensor.signature):
        raise UserError(
            f"{name} has the shape {show_shape(tensor.signature)}, so "
            f"{show_shape(shape)} is the wrong rank."
        )
    pairs = zip(shape, tensor.signature, strict=True)
    return tuple(own if size == FREE else size for size, own in pairs)


def _set_values(
    feed: Feed, tensor: Tensor, given: GivenInput, job: Job
) -> None:
    if given.value is not None:
        feed.note = given.source
        feed.draw = made_up_values.always(given.value)
        feed.fixed = True
    elif tensor.quantization and tensor.dtype in ("int8", "int16"):
        feed.note = "random"
        feed.draw = lambda rng: rng.integers(-128, 128, feed.shape)
    else:
        feed.note, feed.draw = made_up_values.make_up(
            {}, {}, feed, job.request.ones, sequence_length=1
        )


def _check_shapes(feeds: list[Feed]) -> None:
    unknown = [feed for feed in feeds if FREE in (feed.shape or ())]
    if unknown:
        reasons = [
            f"{f.name} has the shape {show_shape(f.shape)}" for f in unknown
        ]
        answers = [
            f"{feed.name}={show_shape(feed.shape)[1:-1]}" for feed in unknown
        ]
        words = " ".join(answers).replace(", ", ",").replace("?", "N")
        raise UserError(
            f"Only you can supply this: {'; '.join(reasons)}.\nPass -i {words}"
        )
    for feed in feeds:
        is_too_long = max(feed.shape or [0]) >= 2**31  # sizes are int32
        if is_too_long or element_count(feed.shape) >= MOST_ELEMENTS:
            raise UserError(f"{feed.name} is larger than any tensor can be.")


def _given_batch_size(feeds: list[Feed], inputs: _Inputs) -> int:
    """The first size that was given for a free first dimension, or else 1."""
    for feed, tensor in zip(feeds, inputs.tensors.values(), strict=True):
        is_free_in_file = tensor.signature[:1] == (FREE,)
        if is_free_in_file and feed.shape and feed.shape[0] != FREE:
            return feed.shape[0]
    return 1


def _feeds(
    job: Job, inputs: _Inputs, given: dict[str, GivenInput]
) -> list[Feed]:
    """A feed's `node` is the number of its tensor."""
    feeds = []
    for index, tensor in inputs.tensors.items():
        name = inputs.names[index]
        entry = given.get(str(index), GivenInput(name))
        feed = Feed(name, str(index), inputs.dtype(index))
        feed.shape = _given_shape(name, tensor, entry)
        is_exact = entry.value is not None and entry.value.ndim > 0
        feed.batched = tensor.signature[:1] == (FREE,) and not is_exact
        _set_values(feed, tensor, entry, job)
        feeds.append(feed)

    forced = job.request.batch_size
    batch_size = forced or _given_batch_size(feeds, inputs)
    for feed in feeds:
        if feed.shape and feed.batched and (forced or feed.shape[0] == FREE):
            feed.shape = (batch_size, *feed.shape[1:])
    _check_shapes(feeds)
    return feeds


def prepare(
    model: Model,
    request: Request,
    shapes: dict[str, str],
    values: dict[str, str],
) -> Job:
    """`shapes` and `values` are what -i and --set say, by name."""
    _refuse_flags(request)
    job = Job(model, request, nodes={}, feeds=[], outputs=[], fetches=[])
    job.warnings += model.warnings
    signature = signature_of(job)
    job.signature = model.signatures[signature.key]
    job.outputs = list(signature.outputs)
    job.weights_note = "in the file"
    if signature.key:
        job.outputs_note = f"signature {signature.key}"

    inputs = _Inputs(job)
    examples = given_inputs.with_names(request.examples, model, job.signature)
    given = given_inputs.collect(shapes, values, examples, inputs.find)
    job.feeds = _feeds(job, inputs, given)
    for feed, tensor in zip(job.feeds, inputs.tensors.values(), strict=True):
        if tensor.has_rank and not shapes_fit(feed.shape, tensor.signature):
            fixed = show_shape(tensor.signature)
            job.warnings.append(
                f"The file fixes {feed.name} at {fixed}. It is resized, but "
                "an interpreter may refuse that."
            )
    if request.batch_size and not any(feed.batched for feed in job.feeds):
        job.warnings.append(
            "--batch_size has no effect: no input has a free first dimension. "
            "-i NAME=SHAPE resizes one all the same."
        )
    return job
