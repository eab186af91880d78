"""The rows of a table of models: each PATH at each size of --vary."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping

from tfgauge.base.errors import UserError
from tfgauge.formats.model import Model, Signature
from tfgauge.graph import endpoints, given_inputs
from tfgauge.graph.job import Request
from tfgauge.graphdef.names import node_of

Sizes = dict[str, int]  # by letter

_MOST_SIZES = 1000
_LETTER = r"[A-WYZa-wyz_]"  # an x stands between two sizes


def _pattern(letter: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!{_LETTER}){letter}(?!{_LETTER})")


def _shape_in(spec: str) -> str:
    text = spec.partition("=")[2]
    return "" if text.strip().startswith("@") else text


def parse(specs: list[str], request: Request) -> list[Sizes]:
    """Every combination of the letters' sizes. Without --vary, that is [{}]."""
    choices: dict[str, list[int]] = {}
    for spec in specs:
        match = re.fullmatch(rf"({_LETTER}+)=([1-9]\d*(?:, ?[1-9]\d*)*)", spec)
        if not match or match[1] == "None" or match[1] in choices:
            raise UserError(
                f"--vary {spec}: write it as N=128,256,512, once for each "
                "letter."
            )
        letter = match[1]
        shapes = [_shape_in(feed).strip("([ ") for feed in request.feeds]
        if request.batch_size and any(map(_pattern(letter).match, shapes)):
            raise UserError(
                f"--vary {spec} and --batch_size both set the batch size."
            )
        if not any(map(_pattern(letter).search, shapes)):
            raise UserError(
                f"--vary {spec}: no shape has {letter}. Use it as in "
                f"-i NAME=1,{letter}."
            )
        choices[letter] = list(dict.fromkeys(map(int, match[2].split(","))))
    if math.prod(map(len, choices.values())) > _MOST_SIZES:
        raise UserError(f"--vary makes over {_MOST_SIZES:,} sizes.")
    return [
        dict(zip(choices, sizes, strict=True))
        for sizes in itertools.product(*choices.values())
    ]


def at_sizes(request: Request, sizes: Mapping[str, int | str]) -> Request:
    """With these in the place of the letters of its shapes."""
    feeds = []
    for spec in request.feeds:
        if shape := _shape_in(spec):
            for letter, size in sizes.items():
                shape = _pattern(letter).sub(str(size), shape)
            spec = f"{spec.partition('=')[0]}={shape}"
        feeds.append(spec)
    return dataclasses.replace(request, feeds=feeds)


def for_one_of_several(request: Request, model: Model) -> Request:
    """Models name their inputs differently. Each takes the -i that it has an
    input for; if it has only one, a lone -i is for that."""
    key = endpoints.choose_signature(model, request)
    signature = model.signatures.get(key or "", Signature({}, {}))
    known = set(signature.inputs)
    if model.lite:  # these flags are for the other models
        request = dataclasses.replace(
            request, imports=[], allow_code=False, layer_outputs=[]
        )
    else:
        known.update(node.name for node in model.graph.node)
    own = [
        spec
        for spec in request.feeds
        if node_of(spec.partition("=")[0].strip()) in known
    ]
    names = given_inputs.input_names(model, signature)
    if not own and len(request.feeds) == len(names) == 1:
        own = [f"{names[0]}={request.feeds[0].partition('=')[2]}"]
    return dataclasses.replace(request, feeds=own or request.feeds)
