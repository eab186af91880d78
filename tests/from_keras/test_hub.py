"""KerasHub's presets and language models. make test-versions installs it."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from support.tools import computed, error, result, run
from tfgauge import largest_batch, profile_model

needs_hub = pytest.mark.skipif(
    not importlib.util.find_spec("keras_hub"), reason="needs KerasHub"
)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VOCABULARY, LAYERS, WIDTH, KV_WIDTH, INNER = 300, 2, 64, 32, 128
# Of one token.
PRODUCTS = LAYERS * WIDTH * (2 * WIDTH + 2 * KV_WIDTH + 3 * INNER)
PRODUCTS += WIDTH * VOCABULARY
PARAMS = PRODUCTS + WIDTH * VOCABULARY + (2 * LAYERS + 1) * WIDTH
PROMPT = "-i", "token_ids=1,8", "padding_mask=1,8"


def macs(queries, keys):
    """The rotary embedding adds a little."""
    attention = LAYERS * 2 * queries * keys * WIDTH
    return pytest.approx(queries * PRODUCTS + attention, rel=1e-3)


@pytest.fixture(scope="module")
def llama():
    import keras_hub

    backbone = keras_hub.models.LlamaBackbone(
        vocabulary_size=VOCABULARY,
        num_layers=LAYERS,
        num_query_heads=4,
        num_key_value_heads=2,
        hidden_dim=WIDTH,
        intermediate_dim=INNER,
    )
    return keras_hub.models.LlamaCausalLM(backbone)


@needs_hub
def test_a_preset_with_or_without_weights_and_a_keras_file(llama):
    llama.save_to_preset("preset")
    llama.save("m.keras")
    shutil.copytree("preset", "bare", ignore=shutil.ignore_patterns("*.h5"))
    for path in "preset", "bare", "m.keras":
        found = result("model_prof", path, *PROMPT)
        assert found["totals"]["params"] == PARAMS and not found["uncounted"]
        assert found["totals"]["macs"] == macs(8, 8)
        assert (found["weights"] == "made up") == (path == "bare")
    assert "without its weights" in error("checkpoint_sizes", "bare")


@needs_hub
@pytest.mark.parametrize("shard_gb", [10, 7e-5])
def test_a_preset_computes_what_its_model_does_and_lists_its_head(shard_gb):
    import keras_hub

    backbone = keras_hub.models.BertBackbone(100, 1, 2, 32, 64)
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=3)
    model.save_to_preset("bert", max_shard_size=shard_gb)
    names = "token_ids", "segment_ids", "padding_mask"
    feeds = [f"{name}=1,8" for name in names]
    (y,), _ = computed("bert", feeds=feeds, values=[f"{n}=1" for n in names])
    expected = model(dict.fromkeys(names, np.ones((1, 8), "int32")))
    np.testing.assert_allclose(y, expected, atol=1e-5)
    sizes = result("checkpoint_sizes", "bert", "--check", "--diff", "bert")
    assert sizes["bytes_by_role"]["weights"] == 4 * model.count_params()
    assert not sizes["diff"]["changed"]


@needs_hub
def test_one_token_and_its_cache(llama):
    llama.backbone.save_to_preset("backbone")
    cache = LAYERS * 2 * 32 * KV_WIDTH  # elements of a sequence
    live = profile_model(llama, decode=32, batch_size=3).to_dict()
    assert live["totals"]["macs"] / 3 == macs(1, 32)
    assert live["kv_cache_bytes"] == 3 * 4 * cache
    assert "call_with_cache" not in vars(llama)

    flags = "--decode", 32, "--dtype_policy", "int8_from_bfloat16"
    device = "--device", "tflops=1,gbps=1,memory=1MiB"
    found = result("cost_analysis", "backbone", *flags, *device)
    kinds = found["peak_by_kind"]
    assert kinds["kv_cache"] == found["kv_cache_bytes"] == 2 * cache
    assert PARAMS < kinds["weights"] < 1.1 * PARAMS
    in_place = (2**20 - kinds["weights"]) // (2 * cache + 4)
    assert found["batch_search"]["most_in_place"] == in_place
    assert 0 < found["max_batch_size"] <= in_place
    # Of the embeddings only one row is read, and the cache is not written.
    read = kinds["weights"] - WIDTH * VOCABULARY + 2 * cache
    assert found["least_bytes"] == pytest.approx(read, rel=0.03)
    assert found["tokens_per_second"] == pytest.approx(1000 / found["least_ms"])
    assert max(found["flops_by_rate"], key=found["flops_by_rate"].get) == "int8"
    assert largest_batch(llama, decode=32, memory_limit="2MiB") > 0


@needs_hub
def test_lora_goes_where_keras_hub_puts_it(llama):
    shapes = dict.fromkeys(["token_ids", "padding_mask"], (1, 8))
    tried = profile_model(llama, shapes, train=True, lora=4)
    copy = keras.saving.deserialize_keras_object(
        keras.saving.serialize_keras_object(llama)
    )
    copy.backbone.enable_lora(4)
    adapters = sum(np.prod(each.shape) for each in copy.trainable_weights)
    assert tried.trainable_params == adapters < PARAMS / 10
    assert tried.macs == profile_model(copy, shapes, train=True).macs
    assert len(llama.trainable_weights) == len(llama.weights)


@needs_hub
def test_a_quantized_model_is_counted_as_it_is_in_memory(llama):
    backbone = type(llama.backbone).from_config(llama.backbone.get_config())
    backbone.quantize("int8")
    backbone.save("m.keras")
    backbone.save_to_preset("preset")
    shutil.copytree("preset", "bare", ignore=shutil.ignore_patterns("*.h5"))
    shapes = dict.fromkeys(["token_ids", "padding_mask"], (1, 8))
    live = profile_model(backbone, shapes).to_dict()
    for path in "m.keras", "preset", "bare":
        found = result("model_prof", path, *PROMPT)
        assert found["totals"] == live["totals"]
        assert found["weight_bytes"] == live["weight_bytes"] < 1.1 * PARAMS


def write_config(**settings):
    os.mkdir("preset")
    entry = {"class_name": "LlamaBackbone", "config": settings}
    entry["module"] = "keras_hub.src.models.llama.llama_backbone"
    Path("preset/config.json").write_text(json.dumps(entry))


def test_a_preset_names_no_remote_file():
    write_config(vocabulary="gs://bucket/vocabulary")
    assert "has KerasHub open gs://" in error("model_prof", "preset")


def test_without_keras_hub_the_error_names_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    write_config()
    assert "pip install keras-hub" in run("model_prof", "preset").err
