"""One computation of a TFLite model: a signature, and what it is fed."""

import dataclasses

from tfgauge.base import tensor_types
from tfgauge.base.errors import UserError, did_you_mean, name_a_few
from tfgauge.base.tensor_types import element_count, shapes_fit, show_shape
from tfgauge.core import feed_plans
from tfgauge.core.backend import Job
from tfgauge.core.feed_plans import Feed, GivenInput, InputSpec, MadeUp, Scale
from tfgauge.core.request import ParsedRequest, Purpose
from tfgauge.readers.tflite import schema, values
from tfgauge.readers.tflite.reading import MOST_ELEMENTS
from tfgauge.readers.tflite.schema import LiteFile, LiteTensor


@dataclasses.dataclass(kw_only=True)
class LiteJob(Job):
    """A feed's `node` is the number of its tensor. lite/backend.py has what can
    be done with one."""

    file: LiteFile
    signature: schema.LiteSignature

    @property
    def nodes(self) -> dict[str, object]:
        """Every job has this for programs to read. TFLite has no NodeDefs."""
        return {}


def scale_of(file: LiteFile, tensor: LiteTensor) -> Scale | None:
    """Of an input or an output that is quantized."""
    if not tensor.quantization or "int" not in tensor.dtype:
        return None
    found = values.sole_scale(file, tensor.quantization)
    return Scale(*found) if found else None


class Inputs:
    """A signature's inputs, by their tensors' numbers."""

    def __init__(
        self, path: str, file: LiteFile, signature: schema.LiteSignature
    ) -> None:
        self.path = path
        self.file = file
        self.keys = list(signature.inputs)
        subgraph = file.subgraphs[signature.subgraph]
        self.tensors = {i: subgraph.tensors[i] for i in subgraph.inputs}
        self.names = {i: tensor.name for i, tensor in self.tensors.items()}
        self.names |= {index: name for name, index in signature.inputs.items()}

    def _dtype(self, index: int) -> int:
        return tensor_types.NUMBERS.get(self.tensors[index].dtype, 0)

    def _find(self, name: str) -> tuple[str, int]:
        """By its key in the signature, or by its tensor's own name."""
        for index, tensor in self.tensors.items():
            known = [self.names[index], tensor.name]
            if name in known or f"{name}:0" in known:
                return str(index), self._dtype(index)
        names = list(self.names.values())
        hint = did_you_mean(name, names) or f" It has {name_a_few(names, 8)}."
        raise UserError(f"{self.path} has no input {name}.{hint}")

    def _spec(self, index: int, given: GivenInput | None) -> InputSpec:
        """As the interpreter does, -i resizes even a size that is not free."""
        tensor = self.tensors[index]
        name = self.names[index]
        given = dataclasses.replace(given or GivenInput(name), name=name)
        takes_any = not tensor.has_rank and given.stated_shape() is not None
        declared = None if takes_any else tensor.signature
        return InputSpec(
            str(index), self._dtype(index), declared, given, is_resizable=True
        )

    def feeds(self, asked: ParsedRequest) -> list[Feed]:
        examples = feed_plans.with_names(asked.examples, self.keys)
        given = feed_plans.collect_given(
            asked.shapes, asked.values, examples, self._find
        )
        specs = [self._spec(i, given.get(str(i))) for i in self.tensors]
        batch_size = asked.batch_size or feed_plans.implied_batch_size(specs)
        feeds = [
            feed_plans.shaped_feed(spec, batch_size, bool(asked.batch_size))
            for spec in specs
        ]
        feed_plans.ask(map(feed_plans.question_of_shape, feeds))
        for feed, tensor in zip(feeds, self.tensors.values(), strict=True):
            is_too_long = max(feed.shape or [0]) >= 2**31  # sizes are int32
            if is_too_long or element_count(feed.shape) >= MOST_ELEMENTS:
                raise UserError(
                    f"{feed.name} is larger than any tensor can be."
                )
            if feed.draw is None:
                feed.note, feed.draw = _made_up(feed, tensor, asked.purpose)
            feed.scale = scale_of(self.file, tensor)
        return feeds

    def resized(self, feeds: list[Feed]) -> list[str]:
        """A warning for each that is not of the size that the file fixes."""
        return [
            f"The file fixes {feed.name} at {show_shape(tensor.signature)}. It "
            "is resized, but an interpreter may refuse that, and sizes that "
            "are built in, such as a loop's turns, stay as they are."
            for feed, tensor in zip(feeds, self.tensors.values(), strict=True)
            if tensor.has_rank and not shapes_fit(feed.shape, tensor.signature)
        ]


def _made_up(feed: Feed, tensor: LiteTensor, purpose: Purpose) -> MadeUp:
    if tensor.quantization and tensor.dtype in ("int8", "int16"):
        return MadeUp("random", lambda rng: rng.integers(-128, 128, feed.shape))
    return feed_plans.plain_values(feed, purpose, sequence_length=1)
