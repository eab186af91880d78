"""The values to compare, for each part of a setting."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

from tfgauge.threads.grid_search import Point
from tfgauge.threads.messages import Environment, Setting

WORKLOAD_AXES = (2, 3)  # where as_grid() has the batch size and the clients


@dataclasses.dataclass
class Axes:
    inter_op_threads: list[int]
    intra_op_threads: list[int]
    batch_size: list[int]  # empty for the model's own
    clients: list[int]
    xla: list[bool]
    env: list[Environment]

    def setting_count(self) -> int:
        values = dataclasses.astuple(self)
        return math.prod(max(1, len(axis)) for axis in values)

    def varies_workload(self) -> bool:
        return len(set(self.batch_size)) > 1 or len(set(self.clients)) > 1

    def settings(self) -> list[Setting]:
        """Every combination."""
        batch_sizes: Sequence[int | None] = self.batch_size or [None]
        combinations = itertools.product(
            self.inter_op_threads,
            self.intra_op_threads,
            batch_sizes,
            self.clients,
            self.xla,
            self.env,
        )
        return [Setting(*values) for values in combinations]

    def as_grid(self) -> list[list[int]]:
        """The axes as integers, for a search. An xla or env value is given
        by its position in its list, counted from 1."""
        return [
            self.inter_op_threads,
            self.intra_op_threads,
            self.batch_size or [1],
            self.clients,
            list(range(1, len(self.xla) + 1)),
            list(range(1, len(self.env) + 1)),
        ]

    def first_point(self) -> Point:
        """The smallest workload, with all threads at work on each op."""
        inter, intra, *others = self.as_grid()
        return (min(inter), max(intra), *map(min, others))

    def setting_at(self, point: Point) -> Setting:
        """The setting at a point of as_grid()."""
        inter, intra, batch_size, clients, xla_position, env_position = point
        return Setting(
            inter_op_threads=inter,
            intra_op_threads=intra,
            batch_size=batch_size if self.batch_size else None,
            clients=clients,
            xla=self.xla[xla_position - 1],
            env=self.env[env_position - 1],
        )
