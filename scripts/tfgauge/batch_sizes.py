"""largest_batch(): what --memory_limit finds, as a call from Python."""

import numbers
import warnings
from typing import Any

from tfgauge.base.units import parse_size
from tfgauge.base.wording import in_python
from tfgauge.calls import arguments, host
from tfgauge.core import batch_search


def _limit_in_bytes(memory_limit: Any) -> int:
    if isinstance(memory_limit, numbers.Real) and float(memory_limit) > 0:
        return int(float(memory_limit))
    return parse_size(str(memory_limit))


def largest_batch(
    model: Any,
    inputs: Any = None,
    *,
    memory_limit: str | int,
    train: bool = False,
    optimizer: Any = None,
    static: bool = False,
    **options: Any,
) -> int:
    """The largest batch whose tensors fit in `memory_limit`; 0 if none does.

    The limit is bytes, or text such as "8GiB". The answer is for inference,
    unless `train` is set. It is simulated, and no run confirms it. The other
    arguments are those of profile_model; the batch size of `inputs` is ignored.
    """
    with host.visiting():
        limit = _limit_in_bytes(memory_limit)
        examples = arguments.read_inputs(inputs)
        for example in examples:
            if example.shape:  # its values are for one batch size only
                example.value = None
        job = arguments.plan_job(model, examples, train, optimizer, options)
        fit = batch_search.largest_batch(
            job.as_it_runs(), limit, static, has_room=False
        )
    notes = list(job.warnings)
    if job.stand_ins or not fit.is_checked:
        notes.append("This batch size is only an upper bound.")
    for warning in dict.fromkeys(notes):
        warnings.warn(in_python(warning), stacklevel=2)
    return fit.batch_size
