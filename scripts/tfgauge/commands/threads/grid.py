"""The settings that the flags ask to compare."""

import dataclasses
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from absl import flags

from tfgauge.base import machine
from tfgauge.base.errors import UserError
from tfgauge.commands.model_flags import MOST_THREADS
from tfgauge.commands.threads.grid_search import Point
from tfgauge.commands.threads.workers import Environment, Setting
from tfgauge.core.result_keys import Variant

# The values to compare, for each part of a setting.

WORKLOAD_AXES = (2, 3)  # where as_grid() has the batch size and the clients


@dataclasses.dataclass
class Axes:
    inter_op_threads: list[int]
    intra_op_threads: list[int]
    batch_size: list[int]  # empty for the model's own
    clients: list[int]
    variants: list[Variant]
    env: list[Environment]

    def setting_count(self) -> int:
        values = dataclasses.astuple(self)
        return math.prod(max(1, len(axis)) for axis in values)

    def varies_workload(self) -> bool:
        return len(set(self.batch_size)) > 1 or len(set(self.clients)) > 1

    def of_variant(self, variant: Variant) -> "Axes":
        """TFLite has no inter-op threads."""
        inter = [1] if variant.is_lite else self.inter_op_threads
        return dataclasses.replace(
            self, inter_op_threads=inter, variants=[variant]
        )

    def settings(self) -> list[Setting]:
        """Every combination."""
        batch_sizes: Sequence[int | None] = self.batch_size or [None]
        return [
            Setting(*values)
            for variant in self.variants
            for values in itertools.product(
                self.of_variant(variant).inter_op_threads,
                self.intra_op_threads,
                batch_sizes,
                self.clients,
                [variant],
                self.env,
            )
        ]

    def as_grid(self) -> list[list[int]]:
        """The axes of one variant as integers, for a search. An env value is
        given by its position in its list, counted from 1."""
        return [
            self.inter_op_threads,
            self.intra_op_threads,
            self.batch_size or [1],
            self.clients,
            list(range(1, len(self.env) + 1)),
        ]

    def first_point(self) -> Point:
        """The smallest workload, with all threads at work on each op."""
        inter, intra, *others = self.as_grid()
        return (min(inter), max(intra), *map(min, others))

    def setting_at(self, point: Point) -> Setting:
        """The setting at a point of as_grid()."""
        inter, intra, batch_size, clients, env_position = point
        (variant,) = self.variants
        return Setting(
            inter_op_threads=inter,
            intra_op_threads=intra,
            batch_size=batch_size if self.batch_size else None,
            clients=clients,
            variant=variant,
            env=self.env[env_position - 1],
        )


# What thread_bench's flags ask to compare.

LARGEST_NUMBER = 2**16  # of a batch size or a core
LARGEST_TUNED_BATCH = 256
POOL_VARIABLES = {
    "TF_NUM_INTEROP_THREADS": "inter_op_threads",
    "TF_NUM_INTRAOP_THREADS": "intra_op_threads",
}


def _numbers(
    given: flags.FlagValues, flag: str, least: int, most: int
) -> list[int]:
    """A flag's '1,2,4' or '1-8' as a list; empty if it has no value."""
    text = getattr(given, flag)
    if text is None:
        return []
    bad_list = UserError(
        f"--{flag} {text}: write numbers from {least} to {most} as 4, 1,2,4 "
        "or 1-8."
    )
    found: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part.strip())
        if not ends:
            raise bad_list
        first = int(ends[1])
        last = int(ends[2] or first)
        if not least <= first <= last <= most:
            raise bad_list
        found += range(first, last + 1)
    return found


def _environments(given: flags.FlagValues) -> list[Environment]:
    """Each combination of the values that --env gives its variables.

    One that sizes a pool sets that pool's flag, since a session's config would
    override it.
    """
    choices = defaultdict(list)
    for spec in given.env:
        name, equals, value = spec.partition("=")
        if not equals or not name.isidentifier():
            raise UserError(f"--env {spec}: write it as NAME=VALUE.")
        choices[name].append((name, value))
    for name, flag in POOL_VARIABLES.items():
        if name not in choices:
            continue
        if given[flag].present:
            raise UserError(f"Pass --{flag} or --env {name}, not both.")
        values = [value for _, value in choices.pop(name)]
        given[flag].parse(",".join(values))
    return list(itertools.product(*choices.values()))


def variant_names(given: flags.FlagValues) -> list[str]:
    names = given.variants.lower().replace(",", " ").split()
    return [name.replace("-", "_") for name in names]


def _variants(given: flags.FlagValues) -> list[Variant]:
    """The graph is always among them, since the others are set against it."""
    names = {"graph", *variant_names(given), *(["xla"] if given.xla else [])}
    known = [variant.value for variant in Variant]
    if unknown := names - {"all", *known}:
        raise UserError(
            f"--variants has no {min(unknown)}. Write all, or some of "
            f"{','.join(known)}."
        )
    return [each for each in Variant if {each.value, "all"} & names]


def read_axes(given: flags.FlagValues) -> Axes:
    env = _environments(given)  # first, since it may set the thread flags
    return Axes(
        inter_op_threads=_numbers(given, "inter_op_threads", 0, MOST_THREADS),
        intra_op_threads=_numbers(given, "intra_op_threads", 0, MOST_THREADS),
        batch_size=_numbers(given, "batch_size", 1, LARGEST_NUMBER),
        clients=_numbers(given, "clients", 1, MOST_THREADS),
        variants=_variants(given),
        env=env,
    )


def pinned_cores(given: flags.FlagValues) -> list[int] | None:
    if given.cpus is None:
        return None
    cores = set(_numbers(given, "cpus", 0, LARGEST_NUMBER))
    allowed = machine.affinity()
    if not hasattr(os, "sched_setaffinity") or not cores.issubset(allowed):
        raise UserError(
            f"--cpus {given.cpus}: this process can be pinned to {allowed} "
            "only."
        )
    return sorted(cores)


def widen_for_search(
    given: flags.FlagValues, axes: Axes, cores: int, has_free_batch: bool
) -> None:
    """--tune searches the lists that were given, and else all that fits."""
    largest = {"inter_op_threads": cores, "intra_op_threads": cores}
    if given.max_p99_ms:
        largest["clients"] = 2 * cores
        if has_free_batch:
            largest["batch_size"] = LARGEST_TUNED_BATCH
    for axis, most in largest.items():
        if not given[axis].present:
            setattr(axes, axis, list(range(1, most + 1)))
