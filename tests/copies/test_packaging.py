"""Each way of getting the tools, used from outside the checkout."""

import hashlib
import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import networks
from support.builders import (
    checkpoint,
    dense,
    export,
    flat_device,
    placeholder,
    variable,
)
from support.tools import ROOT, STORED, TOOLS, run, slow


def sh(*words, status=0, **options):
    done = subprocess.run(
        [str(w) for w in words], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def make(*words, **options):
    return sh(
        "make", "-s", "-C", ROOT, f"PYTHON={sys.executable}", *words, **options
    )


def real_work(tool):
    """Arguments for a real run, and words that its report must have."""
    checkpoint(dense)
    stored = STORED / "model_prof-v1.json"
    return {
        "model_prof": (["model.ckpt"], "20 trainable"),
        "checkpoint_sizes": (["model.ckpt", "--check"], "clean"),
        "cost_analysis": (
            ["model.ckpt", "--device", flat_device(), "--memory_limit", "1MiB"],
            "in a process of",
        ),
        "thread_bench": (["model.ckpt", "--steps", 3], "AVG Time"),
        "compare_runs": ([stored, stored], "+0.00%"),
        "html_report": ([stored], "Wrote report.html"),
    }[tool]


@pytest.mark.parametrize(
    "tool",
    [
        slow(tool)
        if tool in ("model_prof", "cost_analysis", "thread_bench")
        else tool
        for tool in TOOLS
    ],
)
def test_copy_by_hand(tool):
    script = shutil.copy(ROOT / "scripts" / f"{tool}.py", ".")
    shutil.copy(ROOT / "common.py", ".")
    shutil.copytree(ROOT / "scripts" / "tfgauge", "tfgauge")
    args, words = real_work(tool)
    assert words in sh(sys.executable, script, *args)
    shutil.rmtree("tfgauge")
    message = sh(sys.executable, script, *args, status=2)
    assert "Copy common.py and the whole tfgauge/ folder" in message
    assert "Traceback" not in message


@pytest.mark.slow
def test_vendor_beside_a_repos_own_files():
    dest = Path("my repo/scripts").absolute()
    dest.mkdir(parents=True)
    for folder in dest, dest.parent:
        (folder / "common.py").write_text("MINE = True\n")
    for _ in range(2):
        make("vendor", f"DEST={dest}")
    (dest / "train.py").write_text(
        "import sys\n"
        "sys.modules['google_crc32c'] = None  # only TensorFlow is installed\n"
        "from absl import flags\n"
        "flags.DEFINE_string('model', '', ''), flags.DEFINE_string('input', "
        "'', '')\n"
        "import common, cost_analysis, model_prof\n"
        "assert common.MINE\n"
        "model_prof.print_model_analysis('model.ckpt')\n"
        "sys.exit(model_prof.main(['model.ckpt', '--steps', '1']))\n"
    )
    checkpoint(dense)
    assert "(--/20 params)" in sh(sys.executable, dest / "train.py")
    (dest / "model_prof.py").write_text("# edited\n")
    assert "model_prof.py" in make("vendor", f"DEST={dest}", status=2)
    assert (dest / "model_prof.py").read_text() == "# edited\n"


def test_vendor_updates_a_copy_of_the_flat_layout():
    """The first release had all its helpers in tfgauge/ itself."""
    old = {
        "model_prof.py": "# the old script",
        "tfgauge/graphs.py": "# gone",
        "tfgauge/results.py": "# now a folder",
        "tfgauge/rules.py": "# replaced",
        "tfgauge/page.charts.js": "// gone",
    }
    Path("tfgauge/__pycache__").mkdir(parents=True)
    Path("tfgauge/__pycache__/graphs.cpython-311.pyc").touch()
    Path("tfgauge/notes.txt").write_text("the user's own")
    record = {}
    for name, text in old.items():
        Path(name).write_text(text)
        record[name] = hashlib.sha256(text.encode()).hexdigest()
    Path("tfgauge/vendored.json").write_text(json.dumps(record))

    Path("tfgauge/graphs.py").write_text("# edited")
    assert "graphs.py" in make("vendor", f"DEST={os.getcwd()}", status=2)
    assert Path("model_prof.py").read_text() == "# the old script"
    Path("tfgauge/graphs.py").write_text("# gone")
    make("vendor", f"DEST={os.getcwd()}")
    updated = {path for path in Path().rglob("*") if path.is_file()}

    make("vendor", f"DEST={os.getcwd()}/fresh")
    fresh = [path for path in Path("fresh").rglob("*") if path.is_file()]
    expected = {path.relative_to("fresh") for path in fresh}
    assert updated == expected | {Path("tfgauge/notes.txt")}
    for path in expected:
        assert path.read_bytes() == ("fresh" / path).read_bytes()


def test_a_repos_gitignore_hides_none_of_a_copy():
    sh("git", "init")
    Path(".gitignore").write_text("checkpoints/\nresults/\n")
    make("vendor", f"DEST={os.getcwd()}")
    assert (
        sh("git", "ls-files", "--others", "--ignored", "--exclude-standard")
        == ""
    )


@pytest.fixture(scope="module")
def single_file(tmp_path_factory):
    """Puts one file from `make single`, alone, in the current folder."""
    folder = tmp_path_factory.mktemp("single")
    make("single", f"DEST={folder}")
    return lambda name: shutil.copy(folder / name, ".")


@pytest.mark.parametrize("suffix", [".py", ".pyz"])
@pytest.mark.parametrize(
    "tool",
    [
        "checkpoint_sizes",
        "compare_runs",
        "html_report",
        pytest.param("model_prof", marks=pytest.mark.slow),
        pytest.param("cost_analysis", marks=pytest.mark.slow),
        pytest.param("thread_bench", marks=pytest.mark.slow),
    ],
)
def test_single_file(tool, suffix, single_file):
    args, words = real_work(tool)
    assert words in sh(sys.executable, single_file(tool + suffix), *args)


@pytest.mark.slow
def test_single_file_is_imported_or_pasted_and_is_legible(single_file):
    text = Path(single_file("model_prof.py")).read_text()
    assert (ROOT / "scripts/tfgauge/core/pricing.py").read_text() in text
    checkpoint(dense)
    code = """if True:
        import sys
        sys.modules["google_crc32c"] = None  # only TensorFlow is installed
        from model_prof import print_model_analysis
        from tfgauge.rules import Cost, rule
        assert print_model_analysis("model.ckpt").total_parameters == 20
        cell = {"__name__": "__main__"}
        exec(open("model_prof.py").read(), cell)
        assert cell["print_model_analysis"]("model.ckpt").total_parameters == 20
    """
    assert (
        sh(sys.executable, "-c", code).count("_TFProfRoot (--/20 params)") == 2
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "more"),
    [
        ("thread_bench", []),
        ("thread_bench", ["--env", "A=1"]),
        ("cost_analysis", []),
    ],
)
def test_an_imported_single_file_starts_its_workers(tool, more, single_file):
    """With -c, as in a notebook, a worker has no main file to import."""
    single_file(f"{tool}.py")
    args, words = real_work(tool)
    code = f"import sys, {tool}; sys.exit({tool}.main(sys.argv[1:]))"
    assert words in sh(sys.executable, "-c", code, *args, *more)


@pytest.mark.parametrize("name", ["model_prof.py", "model_prof.pyz"])
def test_single_file_replaces_no_file_of_the_users(name):
    Path(name).write_text("# mine")
    assert name in make("single", f"DEST={os.getcwd()}", status=2)
    assert os.listdir() == [name]


def test_make_help_lists_each_tool():
    assert all(tool in make("help") for tool in TOOLS)


@pytest.mark.slow
def test_make_prof():
    assert (
        json.loads(
            make(
                "prof",
                f"MODEL={Path(checkpoint(dense)).absolute()}",
                "ARGS=--json -",
            )
        )["totals"]["macs"]
        == 15
    )


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_install(way):
    shutil.copytree(
        ROOT,
        "source",
        ignore=shutil.ignore_patterns(".*", "build", "demo", "dist"),
    )
    source = Path("source").absolute()
    what = ["--editable", source]
    if way == "wheel":
        sh(
            sys.executable, "-m", "build", source, "--outdir", "dist"
        )  # by way of the sdist
        what = list(Path("dist").glob("*.whl"))
        names = zipfile.ZipFile(what[0]).namelist()
        assert "tfgauge/py.typed" in names and all(
            name.startswith("tfgauge") for name in names
        )
    elif way == "git":
        for words in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit -m all",
        ):
            sh("git", *words.split(), cwd=source)
        what = [f"git+{source.as_uri()}"]
    sh(sys.executable, "-m", "venv", "env")
    (packages,) = Path("env/lib").glob("*/site-packages")
    (packages / "tensorflow.pth").write_text(site.getsitepackages()[0])
    sh("env/bin/pip", "install", "--no-deps", *what)
    for tool in TOOLS:
        args, words = real_work(tool)
        assert words in sh(f"env/bin/{tool}", *args)
        assert sh(f"env/bin/{tool}", "--version").startswith("tfgauge ")
    code = (
        "from tfgauge.scripts.model_prof import print_model_analysis; from "
        "importlib.util import find_spec; "
    )
    sh(
        "env/bin/python",
        "-c",
        code + "assert not find_spec('common') and not find_spec('scripts')",
    )


def readme_commands():
    text = (ROOT / "README.md").read_text().replace("\\\n", " ")
    return re.findall(
        r"^(?:\$ )?(?:\.venv/bin/)?python scripts/(\w+)\.py (.*)", text, re.M
    ), text


def test_the_readmes_commands():
    """On small models of those names. The recipes' test has the preset's."""
    model = networks.stack((3,), keras.layers.Dense(5))
    export(model, "demo/resnet50")
    model.save("cnn.keras")
    model.save("mlp.keras")
    np.save("x.npy", np.eye(3))
    checkpoint(
        lambda: tf.add(
            placeholder([None, 32, 32, 3], "Input"), variable("w", [3]), "add_1"
        )
    )
    quicker = {
        "cost_analysis": ["--device", flat_device(), "--static"],
        "thread_bench": ["--steps", 1, "--variants", "graph"],
    }
    commands, text = readme_commands()
    assert {tool for tool, _ in commands} == set(TOOLS)
    for tool, args in commands:
        if "llama3_8b" in args:
            assert args in (ROOT / "docs" / "recipes.md").read_text()
            continue
        more = quicker.get(tool, [])
        done = run(tool, *shlex.split(args, comments=True), *more)
        assert done.status == 0, (tool, done.err)
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", text, re.M):
        assert re.search(rf"^{target} ", make("help"), re.M)
