"""A model in the shape of Llama 3 8B, from a preset folder without weights."""

import json

import harness

PYTHON = harness.ROOT / ".venv-keras3.15/bin/python"  # which has KerasHub
FOLDER = harness.WORK / "llama"
BACKBONE = {
    "module": "keras_hub.src.models.llama.llama_backbone",
    "class_name": "LlamaBackbone",
    "registered_name": "keras_hub>LlamaBackbone",
    "config": {
        "vocabulary_size": 128_256,
        "num_layers": 32,
        "num_query_heads": 32,
        "num_key_value_heads": 8,
        "hidden_dim": 4096,
        "intermediate_dim": 14_336,
    },
}
TASK = {
    "module": "keras_hub.src.models.llama.llama_causal_lm",
    "class_name": "LlamaCausalLM",
    "registered_name": "keras_hub>LlamaCausalLM",
    "config": {"backbone": BACKBONE},
}
# Of one token: the layers' kernels, and the head's.
PRODUCTS = 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14_336) + 4096 * 128_256
PARAMS = PRODUCTS + 4096 * 128_256 + 65 * 4096


def attention(queries, keys):
    return 32 * 2 * queries * keys * 4096


def counted(name, macs, *flags):
    result = harness.WORK / "llama.json"
    command = [PYTHON, *harness.script("model_prof", FOLDER, *flags)[1:]]
    importing = [PYTHON, "-c", "import keras_hub"]
    (seconds, megabytes), (to_import, _) = harness.side_by_side(
        [*command, "--json", result], importing, rounds=1
    )
    found = json.loads(result.read_text())
    assert found["totals"]["params"] == PARAMS
    print(f"{name}: {seconds:.0f} s, {seconds / to_import:.1f} times an import")
    error = abs(found["totals"]["macs"] / macs - 1)  # the rotary embedding's
    harness.target(f"{name}: error of the MACs", error, at_most=1e-5)
    harness.target(f"{name}: memory in MB", megabytes, at_most=1500)
    return found


FOLDER.mkdir(exist_ok=True)
(FOLDER / "config.json").write_text(json.dumps(BACKBONE))
(FOLDER / "task.json").write_text(json.dumps(TASK))
prompt = "-i", "token_ids=1,2048", "padding_mask=1,2048"
counted("a prompt", 2048 * PRODUCTS + attention(2048, 2048), *prompt)
token = "--decode", 4096, "--dtype_policy", "bfloat16"
found = counted("one token", PRODUCTS + attention(1, 4096), *token)
assert found["kv_cache_bytes"] == 32 * 2 * 4096 * 1024 * 2
