"""The inputs on which two models' answers are compared: the real ones of
--samples, or else made-up ones."""

from __future__ import annotations

import dataclasses
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tfgauge.base import files
from tfgauge.base.errors import UserError, first_line, how_many, name_a_few
from tfgauge.base.tensor_types import FREE, Array, show_shape
from tfgauge.core import feed_plans
from tfgauge.core.backend import Backend, Job
from tfgauge.core.feed_plans import Feed
from tfgauge.core.request import Example, ParsedRequest

Arrays = dict[str, Array]  # by name

_MADE_UP_SAMPLES = 4  # more would prove no more


class Batch(NamedTuple):
    inputs: Arrays
    size: int
    samples: int  # fewer in a last batch, which is filled up with repeats

    def without_repeats(self, outputs: Arrays) -> Arrays:
        return {
            name: array[: self.samples]
            if array.shape[:1] == (self.size,)
            else array
            for name, array in outputs.items()
        }


def read(path: str) -> Arrays:
    """The arrays of an .npz file, or that of an .npy file under ""."""
    import numpy as np

    file = files.open_binary(files.tidy(path))
    try:
        with file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if hasattr(loaded, "shape") else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        why = "" if "pickle" in str(error) else f": {first_line(error)}"
        raise UserError(
            f"{path} is not a whole .npy or .npz file of plain arrays "
            f"(pickles are never opened){why}."
        ) from None


def _readings(
    path: str, arrays: Arrays, backend: Backend, asked: ParsedRequest
) -> list[Arrays]:
    """The arrays by input. Those that name none, such as labels, are left out.
    If none does, any one may be for a model's only input."""
    named = {k: a for k, a in arrays.items() if backend.can_be_fed(k, asked)}
    if named:
        return [named]
    names = list(asked.shapes) or backend.input_names(asked)
    names = [name for name in names if name not in asked.values]
    if len(names) == 1 and arrays:
        return [{names[0]: array} for array in arrays.values()]
    raise _unnamed(path, arrays, names)


def _unnamed(path: str, arrays: Arrays, names: list[str]) -> UserError:
    held = name_a_few(filter(None, arrays), 8) or f"{len(arrays)} unnamed"
    return UserError(
        f"The arrays of {path} ({held}) do not name the model's inputs "
        f"({name_a_few(names, 8) or 'none'}).",
        "Save each under its input's name, with numpy.savez.",
    )


def _count_of(path: str, arrays: Arrays) -> int:
    counts = {len(array) if array.ndim else 0 for array in arrays.values()}
    if len(counts) > 1:
        raise UserError(f"The arrays of {path} differ in their first size.")
    (count,) = counts
    if not count:
        raise UserError(f"{path} has no samples.")
    return count


def _plan_for(
    path: str, arrays: Arrays, backend: Backend, asked: ParsedRequest
) -> Job:
    """A sample is a row of a batch, or else all of an input that has no batch
    axis. Its shape settles the sizes that the model leaves free."""
    failures = []
    for batch_axis in (FREE,), ():
        examples = tuple(
            Example(name, True, (*batch_axis, *array.shape[1:]))
            for name, array in arrays.items()
        )
        try:
            return backend.plan(dataclasses.replace(asked, examples=examples))
        except UserError as error:
            failures.append(error)
    shapes = [show_shape(array.shape) for array in arrays.values()]
    raise UserError(
        f"{path} has samples along the first axis of {name_a_few(shapes)}, "
        f"which do not fit. {failures[0].cause.partition(' Pass ')[0]}",
        "For a single sample x, save x[None].",
    )


def _taken(path: str, array: Array, feed: Feed, warnings: list[str]) -> Array:
    import numpy as np

    if array.dtype.kind == "f" and np.isnan(array).any():
        first = np.argwhere(np.isnan(array))[0, 0]
        warnings.append(f"Sample {first} of {path} has NaN, counting from 0.")
    try:
        return feed.taking(array)
    except UserError as error:
        raise UserError(f"In {path}: {error.cause}") from None


@dataclasses.dataclass
class Samples:
    """Inputs for one job. With no arrays they are all made up."""

    job: Job
    arrays: Arrays = dataclasses.field(default_factory=dict)  # by feed

    @classmethod
    def plan(
        cls, backend: Backend, asked: ParsedRequest, path: str | None
    ) -> Samples:
        """Plan the job that takes the samples at this path. It is fed the first
        of them."""
        if not path:
            return cls(backend.plan(asked))
        arrays = read(path)
        fitting = []
        failures = []
        for given in _readings(path, arrays, backend, asked):
            try:
                fitting.append(cls._of(path, given, backend, asked))
            except UserError as error:
                failures.append(error)
        if len(fitting) > 1:
            raise _unnamed(path, arrays, list(fitting[0].arrays))
        if not fitting:
            raise failures[0]
        return fitting[0]

    @classmethod
    def _of(
        cls, path: str, given: Arrays, backend: Backend, asked: ParsedRequest
    ) -> Samples:
        count = _count_of(path, given)
        job = _plan_for(path, given, backend, asked)
        given = {name.removesuffix(":0"): a for name, a in given.items()}
        arrays = {}
        for feed in job.feeds:
            array = _array_for(feed, given)
            if array is not None:
                arrays[feed.name] = _taken(path, array, feed, job.warnings)
                feed.is_sampled = True
                feed.note = f"{how_many(count, 'sample')} of {path}"
            elif feed.shape and not feed.fixed:
                raise UserError(f"{path} has no array named {feed.name}.")
        samples = cls(job, arrays)
        first = next(samples.batches(range(count)))
        for feed in job.feeds:
            if feed.name in arrays:
                feed.draw = feed_plans.always(first.inputs[feed.name])
        return samples

    @property
    def are_real(self) -> bool:
        return bool(self.arrays)

    @property
    def are_varied(self) -> bool:
        """Copies of one input, such as all zeros, prove nothing."""
        return any((array != array[0]).any() for array in self.arrays.values())

    @property
    def _rows(self) -> int:
        """How many samples one run takes."""
        for feed in self.job.feeds:
            array = self.arrays.get(feed.name)
            if array is not None and array.ndim > len(feed.shape or ()):
                return 1
        return self.job.batch_size

    def __len__(self) -> int:
        for array in self.arrays.values():
            return len(array)
        return max(_MADE_UP_SAMPLES, 2 * self._rows)

    def batches(self, places: Sequence[int]) -> Iterator[Batch]:
        """Those of the samples at these places."""
        import numpy as np

        size = self._rows
        for start in range(0, len(places), size):
            chosen = places[start : start + size]
            rng = np.random.default_rng([self.job.asked.seed, chosen[0]])
            inputs = {}
            for feed in self.job.feeds:
                if feed.name in self.arrays:
                    rows = self.arrays[feed.name][np.resize(chosen, size)]
                    inputs[feed.name] = rows.reshape(feed.shape or ())
                else:
                    inputs[feed.name] = feed.make(rng)
            yield Batch(inputs, size, len(chosen))


def _array_for(feed: Feed, given: Mapping[str, Array]) -> Array | None:
    return given.get(feed.name, given.get(feed.node))
