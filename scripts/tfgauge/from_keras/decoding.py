"""One generated token of a language model, through its own cached call."""

import inspect
from typing import Any

from tfgauge.base import tf_private
from tfgauge.base.errors import UserError, worded
from tfgauge.from_keras import hub, tracing
from tfgauge.from_keras.layers.blocks import Block, Context
from tfgauge.from_keras.layers.keras_blocks import KerasBlock
from tfgauge.readers.keras.network import Call

CACHE = "cache"  # starts the name of each input that holds a part of it
_ARGUMENTS = {"token_ids", CACHE, "cache_update_index"}


def _name(part: int) -> str:
    return f"{CACHE}_{part}" if part else CACHE


class _Reached(BaseException):
    """Ends generate_step() at its first cached call. It holds the cache."""


def _cache_of(model: Any, context: int) -> Any:
    """Only the model knows its cache's shape. It makes one when it starts to
    generate, so that is traced just so far."""
    import tensorflow as tf

    signature = inspect.signature(model.call_with_cache)

    def stop(*args: Any, **kwargs: Any) -> None:
        raise _Reached(signature.bind(*args, **kwargs).arguments[CACHE])

    vars(model)["call_with_cache"] = stop
    try:
        with tf_private.FuncGraph("scratch_graph").as_default():
            prompt = {
                "token_ids": tf.compat.v1.placeholder("int32", [None, context]),
                "padding_mask": tf.compat.v1.placeholder(bool, [None, context]),
            }
            model.generate_step(prompt)
    except _Reached as reached:
        return reached.args[0]
    except Exception as error:  # the model's code may raise any kind
        why = tracing.cause_of(error)
        raise UserError(
            f"{model.name} cannot start to generate: {why}."
        ) from None
    finally:
        del vars(model)["call_with_cache"]
    raise UserError(f"{model.name} generates without its cached call.")


class DecodeBlock(KerasBlock):
    """The token is the last of the context, so it attends to all the cache."""

    def __init__(self, block: KerasBlock, model: Any, context: int) -> None:
        import tensorflow as tf

        super().__init__(block.spec, model)
        self._index = context - 1
        cache = _cache_of(model, context)
        specs = [
            tf.TensorSpec(part.shape, part.dtype, _name(i))
            for i, part in enumerate(tf.nest.flatten(cache))
        ]
        self.declared_inputs = [
            tf.TensorSpec([None, 1], "int32", "token_ids"),
            tf.nest.pack_sequence_as(cache, specs),
        ]

    def members(self) -> list[Block]:
        return [b for b in super().members() if b.spec.kind != "InputLayer"]

    def call(self, call: Call, context: Context) -> Any:
        import tensorflow as tf

        token_ids, cache = call.args[0]
        logits, *_, cache = self.layer.call_with_cache(
            token_ids=token_ids, cache=cache, cache_update_index=self._index
        )
        parts = enumerate(tf.nest.flatten(cache))
        return {"logits": logits} | {f"new_{_name(i)}": t for i, t in parts}


def _why_not(model: Any) -> str:
    methods = "call_with_cache", "generate_step"
    if not all(hasattr(model, method) for method in methods):
        return "has no call_with_cache() and generate_step()"
    parameters = inspect.signature(model.call_with_cache).parameters.values()
    needed = {each.name for each in parameters if each.default is each.empty}
    if not needed <= _ARGUMENTS <= {each.name for each in parameters}:
        return f"has a cached call that takes {', '.join(sorted(needed))}"
    return ""


def decoder_of(root: Block, context: int) -> DecodeBlock:
    model = getattr(root, "layer", None)
    if hub.is_backbone(model):
        model = hub.with_language_head(model)
    if (why := _why_not(model)) or not isinstance(root, KerasBlock):
        raise UserError(
            worded(
                "{--decode} is for a causal language model as KerasHub has "
                "them, and this {type} {why}.",
                type=root.spec.type,
                why=why,
            )
        )
    backbone = getattr(model, "backbone", None)
    longest = getattr(backbone, "max_sequence_length", None)
    if longest and context > longest:
        raise UserError(f"This model takes at most {longest:,} tokens.")
    return DecodeBlock(root, model, context)
