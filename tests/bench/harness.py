"""What the benchmarks share: models on disk, whole-process timing, targets."""

import compileall
import contextlib
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "bench"
WORK.mkdir(parents=True, exist_ok=True)
sys.path[1:1] = [str(ROOT / "scripts"), str(ROOT / "tests")]
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def saved_model(name, build):
    """The path of a Keras model's export, made on first use."""
    path = WORK / name
    if not (path / "fingerprint.pb").exists():
        build().export(str(path), verbose=False)
    return path


def script(name, *args, root=ROOT):
    path = root / "scripts" / f"{name}.py"
    return [sys.executable, str(path), *map(str, args)]


def without_bytecode(name="uncompiled"):
    """A copy of the scripts as they are before their first run."""
    root = WORK / name
    shutil.rmtree(root, ignore_errors=True)
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "scripts", root / "scripts", ignore=caches)
    shutil.copy(ROOT / "common.py", root)
    return root


def with_cached_bytecode():
    """A copy of the scripts as they are after their first run, which
    PYTHONDONTWRITEBYTECODE would keep them from becoming."""
    root = without_bytecode("compiled")
    compileall.compile_dir(root, quiet=1)
    return root


def result(name, *args):
    command = script(name, *args, "--json", "-")
    return json.loads(
        subprocess.run(command, capture_output=True, check=True).stdout
    )


def in_process(tool, *args):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        tool.main([*map(str, args), "--json", "-"])
    return json.loads(out.getvalue())


# A child's peak memory starts from its parent's, so a small one measures it.
_METER = """
import resource, subprocess, sys, time
start = time.time()
subprocess.run(sys.argv[1:], check=True, stdout=-3, stderr=-3)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss, time.time() - start)
"""


def side_by_side(*commands, rounds=3):
    """Each whole process's median (seconds, peak MB), interleaved."""
    runs = [[] for _ in commands]
    for _ in range(rounds):
        for command, seen in zip(commands, runs, strict=True):
            out = subprocess.check_output(
                [sys.executable, "-c", _METER, *map(str, command)]
            )
            kilobytes, seconds = map(float, out.split())
            seen.append((seconds, kilobytes * 1024 / 1e6))
    return [
        tuple(map(statistics.median, zip(*seen, strict=True))) for seen in runs
    ]


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def target(what, value, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    goal = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(
        f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} ({goal})",
        flush=True,
    )
