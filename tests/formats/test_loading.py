"""Finding, importing, initializing and feeding: each kind of fault."""

import os
import shutil
from pathlib import Path

import h5py
import keras
import networks
import numpy as np
import pytest
import tensorflow as tf
from support import (
    checkpoint,
    dense,
    error,
    export,
    graph_file,
    needs_keras_3,
    placeholder,
    result,
    run,
    totals,
    v1,
    variable,
)

from tfgauge import common
from tfgauge.graph.job import Request
from tfgauge.graphdef.nodes import by_name, make_constant, make_node
from tfgauge.run.session import Runner

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def outputs(path, **options):
    """What the model computes from all-ones inputs, and the job."""
    request = Request(str(path), ones=True, **options)
    job = common.prepare(common.load_model(request), request)
    with Runner(job, common.session_config(request)) as runner:
        return runner.run(), job


def restored(path, **options):
    """Is dense() running on its saved weights? Those give 3 x 0.5 + 0.5."""
    (y,), job = outputs(path, **options)
    return np.all(y == 2) and not job.weights_note.startswith("made up")


def trained():
    """dense(), but with weights that no initializer gives."""
    x = placeholder([None, 3])
    w, b = (
        v1.Variable(tf.random.uniform(s, 0.5, 0.5), name=n)
        for n, s in (("w", [3, 5]), ("b", [5]))
    )
    return x @ w + b


def edit_meta(path, change):
    meta = v1.MetaGraphDef.FromString(Path(path).read_bytes())
    change(meta)
    Path(path).write_bytes(meta.SerializeToString())


def saved_model_v1(
    build, path="saved", tags=("serve",), key="serving_default", **options
):
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, y = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(path)
        signature = v1.saved_model.predict_signature_def(inputs, {"out": y})
        made = {name: make() for name, make in options.items()}
        builder.add_meta_graph_and_variables(
            session, tags, {key: signature}, **made
        )
        builder.save()
    return path


def trained_with_inputs():
    y = trained()
    return {"in": y.graph.get_tensor_by_name("x:0")}, y


# Finding.


@pytest.mark.parametrize(
    "part",
    [
        "model.ckpt",
        "model.ckpt.index",
        "model.ckpt.data-00000-of-00001",
        "checkpoint",
        ".",
        "./",
    ],
)
def test_every_part_of_a_checkpoint_leads_to_it(part):
    os.mkdir("other")
    shutil.copy(checkpoint(trained) + ".meta", "other/graph.meta")
    assert restored(part)
    assert restored("other/graph.meta", weights=part)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]
)
def test_text_with_a_misleading_suffix_and_a_foreign_state_file(encoding):
    meta = v1.MetaGraphDef.FromString(
        Path(checkpoint(trained, "m-2") + ".meta").read_bytes()
    )
    checkpoint(dense, "m-10")
    Path("graph.pb").write_bytes(
        f"# hello\n{meta}".replace("\n", "\r\n").encode(encoding)
    )
    Path("checkpoint").write_bytes(
        'model_checkpoint_path: "C:\\\\them\\\\m-2"\r\n'.encode(encoding)
    )
    assert restored("graph.pb")


def test_stale_state_file_and_home_folder(monkeypatch):
    checkpoint(trained, "m-9"), checkpoint(trained, "m-10")
    Path("checkpoint").write_text('model_checkpoint_path: "m-11"')
    monkeypatch.setenv("HOME", os.getcwd())
    found = result("model_prof", "~/")
    assert (
        found["weights"].endswith("m-10")
        and "not there" in found["warnings"][0]
    )


def test_npz_and_its_mismatches():
    checkpoint(trained)
    np.savez(
        "w.npz", **{"w:0": np.full((3, 5), 0.5, "f"), "b": np.full(5, 0.5, "f")}
    )
    assert restored("model.ckpt.meta", weights="w.npz")
    np.savez("w.npz", w=np.ones((3, 5)), extra=np.ones(2))
    warnings = " ".join(
        result("model_prof", "model.ckpt.meta", "--model", "w.npz")["warnings"]
    )
    assert "not in the graph: extra" in warnings and "made up: b" in warnings
    np.savez("w.npz", w=np.ones((4, 5)))
    assert "[4, 5]" in error(
        "model_prof", "model.ckpt.meta", "--model", "w.npz"
    )


@pytest.mark.parametrize(
    ("content", "why"), [(None, "is missing"), (POINTER, "Git LFS")]
)
def test_absent_data_means_made_up_weights(content, why):
    shard = Path(checkpoint(trained) + ".data-00000-of-00001")
    shard.write_text(content) if content else shard.unlink()
    found = result("model_prof", ".", "--steps", 1)
    assert found["weights"] == "made up" and why in found["warnings"][0]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("sharded", [False, True])
def test_partitioned_and_v1_checkpoints(version, sharded):
    def build():
        rows = v1.random_uniform_initializer(0.5, 0.5)
        w = v1.get_variable(
            "w",
            [4, 5],
            initializer=rows,
            partitioner=v1.fixed_size_partitioner(2),
        )
        return placeholder([1, 4]) @ tf.convert_to_tensor(w)

    assert restored(
        checkpoint(build, write_version=version, sharded=sharded).split("-")[0]
        + ".meta"
    )


def test_version_folders_tags_and_signatures():
    saved_model_v1(lambda: ({"in": (x := placeholder([1]))}, -x), "export/9")
    saved_model_v1(trained_with_inputs, "export/10", tags=["odd"], key="only")
    assert restored("export") and restored("export/10/saved_model.pb")
    assert totals("export", "-i", "in=2,3", "-o", "out").macs == 30
    assert "--tags odd" in error("model_prof", "export", "--tags", "serve")


@pytest.mark.parametrize("path", ["model.keras", "model.h5", "exported"])
def test_keras_weights_are_the_saved_ones(path):
    half = keras.initializers.Constant(0.5)
    model = networks.stack(
        (3,),
        keras.layers.Dense(5, kernel_initializer=half, bias_initializer=half),
    )
    export(model) if path == "exported" else model.save(path)
    os.rename(path, "misnamed.pb")
    assert restored("misnamed.pb")


@needs_keras_3
def test_keras_lookup_table_and_named_inputs():
    inputs = {
        "word": keras.Input((1,), dtype="string", name="word"),
        "size": keras.Input((2,), name="size"),
    }
    ids = keras.layers.StringLookup(vocabulary=["0", "1"])(inputs["word"])
    keras.Model(inputs, [ids, keras.layers.Dense(3)(inputs["size"])]).save(
        "model.keras"
    )
    assert (
        outputs("model.keras")[0][0] == 2
    )  # "1", after the unknown word and "0"


@pytest.mark.parametrize("path", ["model.keras", "model.h5"])
def test_keras_code_is_not_run(path):
    networks.stack((3,), keras.layers.Lambda(lambda x: x)).save(path)
    assert "safe mode" in error("model_prof", path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"hello", "not a TensorFlow model"),
        (b"\x80\x04K\x01.", "pickle"),
        (POINTER.encode(), "git lfs pull"),
        (b"node { name: ", "cut off"),
        (b"PK\x03\x04", "cut-off"),
        (b"\x89HDF\r\n\x1a\n", "Keras cannot"),
        (None, "cut off"),
    ],
)
def test_wrong_files(content, words):
    whole = Path(graph_file(dense)).read_bytes()
    Path("model.pb").write_bytes(whole[:-30] if content is None else content)
    assert words in error("model_prof", "model.pb")


# Importing and initializing.


def test_stale_shapes_pins_versions_and_collections():
    def spoil(meta):
        meta.meta_info_def.tensorflow_version = "0.12.head"
        meta.collection_def["variables"].node_list.value.append("y:0")
        for node in meta.graph_def.node:
            node.device = "/job:worker/device:GPU:7"
            for shape in (
                node.attr["_output_shapes"].list.shape
                if node.op == "MatMul"
                else ()
            ):
                shape.dim[1].size = 99

    edit_meta(checkpoint(trained) + ".meta", spoil)
    assert restored(".")


def test_an_empty_shape_in_an_old_graph_is_unknown():
    def age(meta):
        meta.graph_def.versions.producer = 15
        meta.graph_def.node[0].attr["shape"].shape.Clear()
        del meta.graph_def.node[0].attr["_output_shapes"]

    edit_meta(checkpoint(trained) + ".meta", age)
    assert totals(".", "-i", "x=2,3").macs == 30


def test_unknown_op_matters_only_where_it_is_needed():
    edit_meta(
        checkpoint(trained) + ".meta",
        lambda m: m.graph_def.node.add(name="z", op="Mine", input=["y"]),
    )
    assert restored(".", outputs=["y"])
    assert (
        "need Mine" in (message := error("model_prof", ".", "-o", "z"))
        and "--op_library" in message
    )


def test_channels_first_runs_on_a_cpu():
    def build():
        y = tf.nn.conv2d(
            placeholder([1, 3, 6, 8]),
            tf.ones([3, 3, 3, 2]),
            [1, 1, 1, 2],
            "VALID",
            "NCHW",
        )
        y = tf.nn.max_pool2d(y, [1, 1, 2, 1], [1, 1, 2, 1], "VALID", "NCHW")
        return tf.nn.conv2d_transpose(
            y, tf.ones([1, 1, 5, 2]), [1, 5, 2, 3], 1, "VALID", "NCHW"
        )

    (y,), _ = outputs(graph_file(build))
    np.testing.assert_array_equal(y, np.full((1, 5, 2, 3), 27 * 2))


def test_no_initializer_reads_the_authors_disk():
    def build():
        start = tf.raw_ops.RestoreV2(
            prefix="/their/ckpt",
            tensor_names=["w"],
            shape_and_slices=[""],
            dtypes=[tf.float32],
        )
        return placeholder([1, 3]) @ v1.Variable(
            tf.ensure_shape(start[0], [3, 5])
        )

    assert (
        result("model_prof", graph_file(build), "--steps", 1)["weights"]
        == "made up"
    )


def lookup(path):
    table = v1.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1
    )
    x = placeholder([1], dtype=tf.string)
    return {"in": x}, table.lookup(x)


def test_tables_and_assets():
    Path("words.txt").write_text("0\n1\n")
    assets = {
        "assets_collection": lambda: v1.get_collection(
            v1.GraphKeys.ASSET_FILEPATHS
        )
    }
    saved_model_v1(lambda: lookup(os.path.abspath("words.txt")), **assets)
    path = graph_file(lambda: lookup("/their/words.txt")[1])
    assert outputs(path)[0] == [1]  # found beside the graph
    os.remove("words.txt")
    assert outputs("saved")[0] == [1]
    (y,), job = outputs(path)
    assert y == -1 and "table is empty" in job.warnings[0]


# Feeding.


@pytest.mark.parametrize("shape", ["4,3", "4x3", "[4, 3]", "(4,3)", "4, 3"])
def test_shapes_as_people_type_them(shape):
    assert (
        totals(
            graph_file(dense), "-i", f"x:0={shape}", "-o", "y:0,layer/sum"
        ).macs
        == 60
    )


def test_batch_size_files_values_and_inner_tensors():
    path = checkpoint(dense)
    np.save("x.npy", np.zeros((6, 3)))
    assert totals(path, "-i", "x=4,3", "--batch_size", 7).macs == 7 * 15
    assert totals(path, "-i", "x=@x.npy").macs == 6 * 15
    assert totals(path, "-i", "layer/product=2,5").flops == 10
    assert outputs(path, values=["x=[[1,2,3]]"])[0][0][0, 0] == 3.5
    assert (
        outputs(path, values=["x=2"], batch_size=4)[0][0].tolist()
        == [[3.5] * 5] * 4
    )


def test_tenth_output_of_an_op():
    path = graph_file(lambda: tf.split(placeholder([12, 3]), 12)[10] * 2)
    assert totals(path, "-i", "split:10=5,3", "-o", "y").flops == 15


def test_free_dimension_is_asked_for():
    path = graph_file(
        lambda: -placeholder([None, None, 3]) + placeholder(None, "any")
    )
    assert "Pass -i x=1,N,3 any=SHAPE" in error("model_prof", path)


def test_made_up_values_suit_their_use():
    def build():
        ids, keep = (
            placeholder([1, 50], "ids", tf.int32),
            placeholder(None, "p"),
        )
        x = v1.nn.dropout(
            tf.gather(variable("table", [3, 2]), ids), keep_prob=keep
        )
        x = tf.nn.dropout(x, placeholder([], "q"))
        return tf.cond(
            v1.placeholder_with_default(True, [], "is_training"),
            lambda: -x,
            lambda: x,
        )

    assert np.all(outputs(graph_file(build))[0][0] == 0.5)


@pytest.mark.parametrize("source", ["queue", "iterator", "default"])
def test_pipelines_become_inputs(source):
    def build():
        if source == "queue":
            x = v1.FIFOQueue(9, [tf.float32, tf.int32], [[3], []]).dequeue_many(
                4
            )[0]
        else:
            x = v1.data.make_initializable_iterator(
                tf.data.Dataset.from_tensors(tf.ones([4, 3]))
            ).get_next()
        x = (
            v1.placeholder_with_default(x, [4, 3], "x")
            if source == "default"
            else x
        )
        return x @ variable("w", [3, 5])

    found = result("model_prof", graph_file(build), "--steps", 1)
    assert (found["totals"]["macs"], list(found["inputs"].values())) == (
        60,
        [[4, 3]],
    )


def test_sparse_input_and_examples():
    def sparse():
        return tf.sparse.reduce_sum(
            v1.sparse_placeholder(tf.float32, name="s"), 1
        )

    def example():
        features = {
            "a": tf.io.FixedLenFeature([3], tf.float32),
            "b": tf.io.VarLenFeature(tf.int64),
        }
        parsed = tf.io.parse_example(
            placeholder([None], dtype=tf.string), features
        )
        return parsed["a"] + tf.cast(
            tf.sparse.to_dense(parsed["b"]), tf.float32
        )

    assert outputs(graph_file(sparse), batch_size=3)[0][0].tolist() == [1, 1, 1]
    assert (
        outputs(graph_file(example), batch_size=2)[0][0].tolist()
        == [[2] * 3] * 2
    )


def test_what_only_the_user_can_supply():
    path = graph_file(
        lambda: tf.audio.decode_wav(placeholder([], "wav", tf.string)).audio * 2
    )
    assert "-i wav=@FILE" in error("model_prof", path)
    Path("a.wav").write_bytes(
        tf.audio.encode_wav(tf.zeros([80, 1]), 8000).numpy()
    )
    assert totals(path, "-i", "wav=@a.wav").flops == 80
    path = graph_file(
        lambda: tf.nn.conv2d_transpose(
            placeholder([None, 2, 2, 1]), tf.ones([1] * 4), [16, 2, 2, 1], 1
        )
    )
    assert "--batch_size 16" in error("model_prof", path)


def test_outputs_of_a_training_graph():
    def build():
        logits = dense()
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.reduce_mean((logits - placeholder([None, 5], "t")) ** 2)
        loss += tf.nn.l2_loss(v1.trainable_variables()[0])
        v1.summary.scalar("how_bad", loss)
        v1.train.AdamOptimizer().minimize(loss)

    checkpoint(build)
    assert "Outputs:  probabilities (picked" in run("model_prof", ".").out


def test_broken_graphs():
    for words, nodes in {"needs itself": ["ab", "ba"], "lacks": ["ab"]}.items():
        graph = v1.GraphDef(
            node=[make_node(n, "Neg", [i], T={"type": 1}) for n, i in nodes]
        )
        Path("graph.pb").write_bytes(graph.SerializeToString())
        assert words in error("model_prof", "graph.pb", "-o", "a")


@needs_keras_3
def test_h5_with_options_that_keras_2_wrote():
    networks.stack((5, 10), keras.layers.LSTM(20)).save("model.h5")
    with h5py.File("model.h5", "r+") as file:
        config = file.attrs["model_config"].replace(
            '"units"', '"time_major": false, "units"'
        )
        file.attrs["model_config"] = config
    assert totals("model.h5").macs == 5 * 30 * 80


def test_frozen_graph_that_still_updates_a_constant():
    def build():
        mean = v1.Variable([3.0], name="mean", use_resource=False)
        return v1.assign_sub(mean, placeholder([1]))

    graph = v1.GraphDef.FromString(Path(graph_file(build)).read_bytes())
    by_name(graph)["mean"].CopyFrom(make_constant("mean", [3.0]))
    Path("graph.pb").write_bytes(graph.SerializeToString())
    assert outputs("graph.pb", outputs=["y"])[0] == [2]
