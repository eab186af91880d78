"""--save_inference: each copy loads in plain TensorFlow or Keras."""

import hashlib
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from support.builders import (
    SHARD,
    checkpoint,
    dense,
    export,
    graph_file,
    needs_keras_3,
    placeholder,
    save_tensors,
    v1,
    variable,
)
from support.tools import ROOT, error, run, sizes_result
from support.trained import (
    EXAMPLES,
    classifier,
    fitted,
    flip,
    save,
    tf1_layer,
    tf1_run,
)
from tfgauge.commands.sizes import writers
from tfgauge.readers.checkpoints import encoding, store


def everything_here():
    return {
        str(path): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path().rglob("*")
        if path.is_file()
    }


def shrink(source, target):
    """What was saved. No file that was there may change."""
    before = everything_here()
    saved = sizes_result(source, "--save_inference", target)["saved"]
    after = everything_here()
    assert before.items() <= after.items()
    new = after.keys() - before.keys()
    assert saved["disk_bytes"] == sum(map(os.path.getsize, new))
    return saved


def keys_of(prefix):
    return {name for name, _ in tf.train.list_variables(prefix)}


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("has_crc", [True, False])
def test_tf1_checkpoint(parts, has_crc, monkeypatch):
    monkeypatch.setattr(encoding, "HAVE_CRC", has_crc)
    monkeypatch.setattr(store, "PIECE_BYTES", 64)
    partitioner = v1.fixed_size_partitioner(parts) if parts > 1 else None
    expected = tf1_run("./model", partitioner, sharded=parts > 1)
    saved = shrink("model", "small")
    assert saved["dropped"] == [
        "layer/b/Adam",
        "layer/b/Adam_1",
        "layer/w/Adam",
        "layer/w/Adam_1",
    ]
    assert saved["saved_bytes"] >= 2 * 4 * (6 * 40 + 40)
    with tf.Graph().as_default(), v1.Session() as session:
        y = tf1_layer(partitioner)
        v1.train.Saver().restore(session, "./small")
        assert np.array_equal(session.run(y, {"x:0": EXAMPLES}), expected)


def test_moving_averages_of_tf1_are_kept():
    tf1_run("./model", with_averages=True)
    averages = [f"layer/{name}/ExponentialMovingAverage" for name in "bw"]
    assert shrink("model", "small")["kept_averages"] == averages
    assert keys_of("small") >= set(averages)


def test_a_slot_needs_both_its_suffix_and_its_variables_shape():
    matrix = np.ones((2, 3), "f4")
    tensors = {
        "w": matrix,
        "w/Adam": matrix,
        "w/Adafactor": matrix[0],  # of another shape
        "alone/Adam": matrix,  # with no variable
        "w/gate": matrix,  # two variables share this suffix, as slots would
        "v": matrix,
        "v/gate": matrix,
    }
    source = save_tensors(**tensors)
    saved = shrink(source, "small")
    assert keys_of("small") == tensors.keys() - {"w/Adam"}
    assert saved["kept_in_doubt"] == ["v/gate", "w/Adafactor", "w/gate"]
    report = run("checkpoint_sizes", source, "--save_inference", "again").out
    assert "Dropped as training state: 1 tensor, 24 B: w/Adam" in report
    assert "Kept in doubt: 3 tensors, 60 B" in report


def test_an_index_of_many_blocks():
    tensors = {f"layer{i}/w": [float(i)] for i in range(2500)}
    shrink(save_tensors(**tensors, **{"layer7/w/Adam": [0.0]}), "small")
    reader = tf.train.load_checkpoint("small")
    assert {name: list(reader.get_tensor(name)) for name in tensors} == tensors


def test_tf2_checkpoint():
    model = fitted(classifier(keras.layers.BatchNormalization()))
    batches = iter(tf.data.Dataset.range(1000).shuffle(1000))
    next(batches)
    tf.train.Checkpoint(
        model=model, optimizer=model.optimizer, batches=batches
    ).write("model")
    shrink("model", "small")
    by_role = sizes_result("small")["bytes_by_role"]
    assert by_role["weights"] == 4 * (403 + 4 * 40)
    assert by_role["optimizer"] == by_role["iterator"] == 0

    plain = classifier(keras.layers.BatchNormalization())
    status = tf.train.Checkpoint(model=plain).read("small")
    status.expect_partial().assert_existing_objects_matched()
    assert np.array_equal(plain(EXAMPLES), model(EXAMPLES))

    # A program that still makes its optimizer does not look for what is gone.
    compiled = fitted(classifier(keras.layers.BatchNormalization()))
    root = tf.train.Checkpoint(model=compiled, optimizer=compiled.optimizer)
    root.read("small").expect_partial()
    assert np.array_equal(compiled(EXAMPLES), model(EXAMPLES))


def test_a_program_that_has_an_iterator_restores_the_copy():
    def root(value):
        batches = iter(tf.data.Dataset.range(99).shuffle(50))
        return tf.train.Checkpoint(w=tf.Variable([value]), batches=batches)

    root(3.0).write("model")
    assert shrink("model", "small")["dropped"]
    restored = root(0.0)
    restored.read("small").expect_partial()
    assert restored.w.numpy() == [3.0]


def test_tf2_objects_that_only_sound_like_an_optimizer_are_kept():
    part = tf.Module()
    part.kernel = tf.Variable(tf.ones([3, 3]))
    part.iterations = tf.Variable(4)
    tf.train.Checkpoint(optimizer=part, adam=tf.Variable([1.0])).write("model")
    assert shrink("model", "small")["dropped"] == []
    assert keys_of("small") == keys_of("model")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_model(suffix):
    model = fitted(classifier(keras.layers.BatchNormalization()))
    model.save("model" + suffix)
    saved = shrink("model" + suffix, "small" + suffix)
    assert saved["saved_bytes"] >= 2 * 4 * (403 + 2 * 40)
    loaded = keras.models.load_model("small" + suffix)
    assert np.array_equal(loaded(EXAMPLES), model(EXAMPLES))
    assert sizes_result("small" + suffix)["bytes_by_role"]["optimizer"] == 0


@pytest.mark.parametrize(
    "name",
    ["m.weights.h5", pytest.param("m.weights.json", marks=needs_keras_3)],
)
def test_keras_weights(name):
    model = fitted(classifier())
    options = {"max_shard_size": 2e-6} if name.endswith(".json") else {}
    model.save_weights(name, **options)
    shrink(name, "small.weights.h5")
    plain = classifier()
    plain.load_weights("small.weights.h5")
    assert np.array_equal(plain(EXAMPLES), model(EXAMPLES))
    by_role = sizes_result("small.weights.h5")["bytes_by_role"]
    assert (by_role["weights"], by_role["optimizer"]) == (4 * 403, 0)


def test_a_vocabulary_is_kept():
    words = keras.layers.StringLookup(vocabulary=["cat", "dog"])
    model = keras.Sequential(
        [keras.Input((1,), dtype="string"), words, keras.layers.Embedding(3, 2)]
    )
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save("model.keras")
    assert shrink("model.keras", "small.keras")["dropped"]
    text = tf.constant([["dog"], ["cat"], ["bird"]])
    loaded = keras.models.load_model("small.keras")
    assert np.array_equal(loaded(text), model(text))


@needs_keras_3
def test_averages_of_a_keras_optimizer_are_kept():
    model = fitted(classifier(), keras.optimizers.Adam(use_ema=True))
    model.save("model.keras")
    saved = shrink("model.keras", "small.keras")
    with (
        zipfile.ZipFile("small.keras") as archive,
        h5py.File(archive.open("model.weights.h5")) as weights,
    ):
        kept = [weights[key][()].tobytes() for key in saved["kept_averages"]]
    averages = model.optimizer._model_variables_moving_average
    assert sorted(kept) == sorted(each.numpy().tobytes() for each in averages)
    loaded = keras.models.load_model("small.keras")
    assert np.array_equal(loaded(EXAMPLES), model(EXAMPLES))


@needs_keras_3
@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
@pytest.mark.parametrize("name", ["Adam", "SGD", "RMSprop"])
def test_averages_that_lag_far_behind_are_kept(name, suffix):
    optimizer = getattr(keras.optimizers, name)(use_ema=True)
    model = fitted(classifier(), optimizer)
    for average in optimizer._model_variables_moving_average:
        average.assign(-average)
    save(model, "model" + suffix)
    saved = shrink("model" + suffix, "small" + suffix)
    kept = saved["kept_averages"] + saved["kept_in_doubt"]
    sizes = {
        row["name"]: row["bytes"]
        for row in sizes_result("small" + suffix)["tensors"]
    }
    copies = 2 if (name, suffix) == ("RMSprop", ".keras") else 1
    assert sum(sizes[key] for key in kept) == copies * 4 * 403


@needs_keras_3
def test_a_layer_that_counts_and_is_called_optimizer_is_kept():
    class Codebook(keras.layers.Layer):
        def build(self, shape):
            self.count = self.add_weight((), "zeros", "int32", trainable=False)
            self.codes = self.add_weight((6, 5))

        def call(self, x):
            return x @ self.codes

    class Quantizer(keras.layers.Layer):
        def build(self, shape):
            self.optimizer = Codebook()
            self.optimizer.build(shape)

        def call(self, x):
            return self.optimizer(x)

    keras.Sequential([keras.Input((6,)), Quantizer()]).save("m.keras")
    assert shrink("m.keras", "small.keras")["dropped"] == []
    assert sizes_result("m.keras")["inference_bytes"] == 4 * 6 * 5


def test_refusals():
    tf1_run("./model")
    fitted(classifier()).save("model.keras")
    export(classifier())
    graph_file(dense)
    Path("taken.keras").write_text("mine")
    Path("half" + SHARD).write_text("mine")
    os.symlink("nowhere", "link.keras")
    before = everything_here()
    for source, target, message in [
        ("model.keras", "taken.keras", "exists"),
        ("model.keras", "model.keras", "exists"),
        ("model.keras", "link.keras", "exists"),
        ("model.keras", "exported", "exists"),
        ("model.keras", "no/such/folder.keras", "does not exist"),
        ("model.keras", "", "needs the path"),
        ("model.keras", "small", "ends in .keras"),
        ("model.keras", "small.h5", "ends in .keras"),
        ("model.keras", "small.weights.h5", "ends in .keras"),
        ("model", "model", "exists"),
        ("model", "half", "exists"),
        ("model", "small.index", "by its prefix"),
        ("exported", "small", "Export the model again"),
        ("graph.pb", "small.pb", "none of those"),
    ]:
        said = error("checkpoint_sizes", source, "--save_inference", target)
        assert message in said
    arguments = ["model.keras", "--save_inference", "small.keras"]
    assert "two different outputs" in error(
        "checkpoint_sizes", *arguments, "--json", "small.keras"
    )
    assert "does not go with" in error(
        "checkpoint_sizes", *arguments, "--include", "head"
    )
    assert everything_here() == before


def test_a_damaged_source_is_refused():
    tf1_run("./model")
    flip("model" + SHARD, -1)  # in a slot, which would be dropped
    fitted(classifier()).save("model.keras")
    flip("model.keras", os.path.getsize("model.keras") // 2)
    before = everything_here()
    for source in "model", "model.keras":
        target = f"small_{source}"
        said = error("checkpoint_sizes", source, "--save_inference", target)
        assert "damaged" in said
    assert everything_here() == before


def test_a_copy_that_reads_back_wrong_is_not_kept(monkeypatch):
    tf1_run("./model")
    write = writers.write_bundle

    def write_badly(source, dropped, prefix):
        write(source, dropped, prefix)
        flip(prefix + SHARD, 9)

    monkeypatch.setattr(writers, "write_bundle", write_badly)
    before = os.listdir()
    said = error("checkpoint_sizes", "model", "--save_inference", "small")
    assert "small was not written" in said
    assert os.listdir() == before


STOPPED_WHILE_WRITING = """
import os, signal, sys
import checkpoint_sizes
from tfgauge.commands.sizes import copying
signal.signal(signal.SIGINT, signal.default_int_handler)
command, sent = os.getpid(), int(sys.argv.pop())
def stop(*arguments):
    os.kill(command, sent)
    os.read(os.pipe()[0], 1)
copying._check_copy = stop
sys.exit(checkpoint_sizes.main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize(
    "sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
)
def test_nothing_is_left_if_it_is_stopped(sent):
    source = save_tensors(**{"w": [1.0], "w/Adam": [0.0]})
    os.mkdir("temporary")
    before = sorted(Path().rglob("*"))
    arguments = [source, "--save_inference", "small", str(int(sent))]
    done = subprocess.run(
        [sys.executable, "-c", STOPPED_WHILE_WRITING, *arguments],
        env=os.environ
        | {"PYTHONPATH": str(ROOT / "scripts"), "TMPDIR": "temporary"},
        capture_output=True,  # so it returns when the last process has ended
        timeout=60,
    )
    assert done.returncode in (128 + sent, -sent), done.stderr
    assert sorted(Path().rglob("*")) == before


def bert_style(loss):
    """An optimizer of plain assignments, with no Apply op."""
    for weight in v1.trainable_variables():
        name = f"{weight.op.name}/adam_m"
        mean = v1.Variable(tf.zeros(weight.shape), False, name=name)
        new = 0.9 * mean + tf.gradients(loss, weight)[0]
        tf.group(mean.assign(new), weight.assign(weight - new))


@pytest.mark.parametrize("use_resource", [True, False])
@pytest.mark.parametrize(
    ("train", "slots"),
    [
        (v1.train.GradientDescentOptimizer(0.1).minimize, []),
        (v1.train.AdagradOptimizer(0.1).minimize, ["Adagrad"]),
        (bert_style, ["adam_m"]),
    ],
)
def test_the_graph_shows_what_is_only_named_like_a_slot(
    train, slots, use_resource
):
    def build():
        y = placeholder([1, 4])
        for name in "w", "w/Momentum", "w/Adam":
            y @= variable(
                name,
                [4, 4],
                trainable=name != "w/Adam",
                use_resource=use_resource,
            )
        train(tf.reduce_sum(y))

    source = checkpoint(build)
    assert sizes_result(source)["inference_bytes"] == 3 * 64
    shrink(source, "small")
    assert keys_of("small") == {"w", "w/Momentum", "w/Adam"}
    assert len(keys_of(source)) == 3 + 2 * len(slots)


def test_a_graph_in_text_is_read_too():
    source = checkpoint(lambda: variable("w", [2]) + variable("w/Adam", [2]))
    meta = Path(source + ".meta")
    meta.write_text(str(v1.MetaGraphDef.FromString(meta.read_bytes())))
    assert shrink(source, "small")["dropped"] == []


def test_a_longer_word_or_another_shape_is_no_slot():
    tensors = {"w": [1.0], "w/Adamantium": [1.0], "w/Adam": [1.0, 2.0]}
    source = save_tensors(**tensors)
    assert sizes_result(source)["inference_bytes"] == 4 * 4
    assert shrink(source, "small")["dropped"] == []


def test_a_tensor_in_slices_over_several_shards():
    values = np.arange(12, dtype="f4").reshape(4, 3)
    save_tensors("./part0", first=[1.0])
    for part, rows in (1, "0,2"), (2, "2,2"):
        tf.raw_ops.SaveV2(
            prefix=f"./part{part}",
            tensor_names=["w"],
            shape_and_slices=[f"4 3 {rows}:-"],
            tensors=[values[2 * part - 2 : 2 * part]],
        )
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[f"./part{part}" for part in range(3)],
        destination_prefix="./whole",
        delete_old_dirs=False,
    )
    shrink("whole", "small")
    assert np.array_equal(tf.train.load_variable("small", "w"), values)
