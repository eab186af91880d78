"""--dtype_policy and --lora, against models that Keras itself has changed."""

import keras
import pytest

from support.builders import checkpoint, dense
from support.tools import error, result, slow
from tfgauge import profile_model
from tfgauge.errors import UserError

layers = keras.layers
keras_3 = pytest.mark.skipif(keras.__version__ < "3", reason="needs Keras 3")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Block(layers.Layer):
    """It makes its own layer, which no config mentions."""

    def __init__(self, **options):
        super().__init__(**options)
        self.inner = layers.Dense(16)

    def call(self, x):
        return self.inner(x)


def network(policy="float32", last="float32"):
    keras.mixed_precision.set_global_policy(policy)
    try:
        ids = keras.Input((5,), dtype="int32")
        x = layers.Embedding(100, 8)(ids)
        x = layers.BatchNormalization()(Block()(x))
        x = layers.MultiHeadAttention(2, 4)(x, x)
        return keras.Model(ids, layers.Dense(3, dtype=last)(x))
    finally:
        keras.mixed_precision.set_global_policy("float32")


def figures(model, **options):
    found = profile_model(model, **options).to_dict()
    made = sum(row["output_bytes"] for row in found["layers"])
    return found["totals"], found["weight_bytes"], made


@pytest.mark.parametrize("policy", ["bfloat16", "mixed_float16"])
def test_a_policy_gives_what_the_model_built_under_it_has(policy):
    model = network()
    before = figures(model)
    assert figures(model, dtype_policy=policy) == figures(
        network(policy, policy)
    )
    assert figures(model) == before
    assert keras.mixed_precision.global_policy().name == "float32"


def test_a_layer_that_was_kept_in_float32_stays_so():
    tried = figures(network("mixed_float16"), dtype_policy="bfloat16")
    assert tried == figures(network("bfloat16"))


@keras_3
@pytest.mark.parametrize("mode", ["int8", slow("int4"), slow("float8")])
def test_a_quantizing_policy_is_what_quantize_makes(mode):
    if mode == "int4" and keras.__version__.startswith("3.10"):
        pytest.skip("this Keras has no int4")
    model = network()
    tried = figures(model, dtype_policy=mode)
    assert all(weight.dtype == "float32" for weight in model.weights)
    model.quantize(mode)
    assert tried == figures(model)


@keras_3
def test_a_file_is_never_allocated_and_a_quantized_one_goes_back():
    x = keras.Input((64,))
    model = keras.Model(x, layers.Dense(32, use_bias=False)(x))
    model.quantize("int8")
    model.save("m.keras")
    found = result("model_prof", "m.keras", "--dtype_policy", "float16")
    assert found["weight_bytes"] == 2 * 64 * 32
    assert found["what_if"] == {"dtype_policy": "float16"}

    side = 2**20  # 4 TiB of float32
    config = model.to_json().replace("64]", f"{side}]")
    with open("huge.json", "w") as file:
        file.write(config.replace('"units": 32', f'"units": {side}'))
    flags = "--dtype_policy", "int8", "--train", "--lora", 2
    totals = result("model_prof", "huge.json", *flags)["totals"]
    assert totals["trainable_params"] == 2 * 2 * side


@keras_3
def test_lora_trains_only_adapters():
    model = keras.Sequential(
        [
            keras.Input((10,)),
            layers.Dense(20, trainable=False),
            layers.BatchNormalization(),
            layers.Dense(5),
        ]
    )
    model.compile("sgd", "mse")
    model.save("m.keras")
    tried = profile_model(model, train=True, lora=2)
    assert tried.trainable_params == 2 * (10 + 20) + 2 * (20 + 5)
    assert tried.params == model.count_params() + tried.trainable_params
    assert len(model.weights) == 8 and not model.layers[0].trainable
    assert profile_model("m.keras", train=True, lora=2).flops == tried.flops

    model.layers[0].trainable = True
    model.layers[1].trainable = False
    for layer in model.layers[::2]:
        layer.enable_lora(2)
        layer.bias.trainable = False
    assert profile_model(model, train=True).flops == tried.flops


def test_a_copy_keeps_its_lambdas_and_can_be_timed():
    x = keras.Input((4,))
    model = keras.Model(x, layers.Dense(2)(layers.Lambda(lambda x: x * 2)(x)))
    found = profile_model(model, dtype_policy="float16", timed=True, steps=1)
    assert found.macs == 8 and not found.partial and found.latency_ms > 0


def test_bad_what_ifs():
    keras.Sequential([keras.Input((2,)), layers.ReLU()]).save("m.keras")
    for flags, words in [
        ("--dtype_policy fp16", "fp16 is none of those"),
        ("--lora 2", "only for --train"),
        ("--lora 2 --train", "LoRA" if keras.__version__ > "3" else "Keras 3"),
        ("--decode 8", "has no call_with_cache()"),
        ("--decode 8 --train", "not both"),
    ]:
        assert words in error("model_prof", "m.keras", *flags.split())
    flags = "--dtype_policy", "float16"
    assert "is a graph" in error("model_prof", checkpoint(dense), *flags)
    with pytest.raises(UserError, match="dtype_policy is for a Keras model"):
        profile_model(lambda x: x, (1, 2), dtype_policy="float16")
