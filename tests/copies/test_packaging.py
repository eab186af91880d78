"""Each way of getting the tools, used from outside the checkout."""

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
import pytest

from support import networks
from support.builders import checkpoint, dense, export, flat_device
from support.tools import ROOT, STORED, TOOLS, run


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


@pytest.mark.parametrize("tool", TOOLS)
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


@pytest.mark.parametrize(
    "tool",
    [
        t if t == "html_report" else pytest.param(t, marks=pytest.mark.slow)
        for t in TOOLS
    ],
)
def test_single_file(tool):
    make("single", f"DEST={os.getcwd()}")
    args, words = real_work(tool)
    assert words in sh(sys.executable, f"{tool}.pyz", *args)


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
    """On a small model that stands where `make demo` puts ResNet-50."""
    export(networks.stack((3,), keras.layers.Dense(5)), "demo/resnet50")
    commands, text = readme_commands()
    assert {tool for tool, _ in commands} == set(TOOLS)
    for tool, args in commands:
        more = ["--device", flat_device()] * (tool == "cost_analysis") + [
            "--steps",
            5,
        ] * (tool == "thread_bench")
        done = run(tool, *shlex.split(args, comments=True), *more)
        assert done.status == 0, (tool, done.err)
    for target in re.findall(r"\bmake ([a-z-]+)", text):
        assert re.search(rf"^{target} ", make("help"), re.M)
