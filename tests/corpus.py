"""Every tool on a folder of real models: corpus.py FOLDER.

The folder's models.json gives each model's `name` (its subfolder), `path`,
`flags` (null if it has no graph), and where known its `macs`, `tensors` and
`numeric_bytes`. Exits with 1 if any check fails.
"""

import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"
ONE_STEP = ["--steps", "1", "--warmup", "0"]
SHARE_WITHOUT_FLAGS = 0.7


def call(tool, folder, *args):
    """A tool's JSON result, or else 'asks' for a clean error, or 'FAIL ...'."""
    command = [sys.executable, SCRIPTS / f"{tool}.py", *args, "--json", "-"]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=600
        )
    except subprocess.TimeoutExpired:
        return "FAIL hang"
    if done.returncode == 0 and "Traceback" not in done.stderr:
        return json.loads(done.stdout)
    clean = (
        done.returncode == 2
        and done.stderr.startswith("error:")
        and "native code" not in done.stderr
    )
    return (
        "asks"
        if clean and " -" in done.stderr
        else f"FAIL {done.stderr.strip()[-200:]!r}"
    )


def cell(found, describe):
    return (
        describe(found)
        if isinstance(found, dict)
        else found.replace("asks", "FAIL asks")
    )


def check(root, entry):
    def counted(found):
        macs = found["totals"]["macs"]
        right = not found["uncounted"] and entry.get("macs", macs) == macs
        return f"{'' if right else 'FAIL '}{macs:,}"

    def listed(found):
        count = len(found["tensors"])
        size = sum(
            t["bytes"] for t in found["tensors"] if t["dtype"] != "string"
        )
        right = (count, size) == (
            entry.get("tensors", count),
            entry.get("numeric_bytes", size),
        )
        return f"{'' if right else 'FAIL '}{count} tensors"

    folder, path, row = (
        root / entry["name"],
        entry["path"] or ".",
        [entry["name"]],
    )
    holds = "tensors" in entry or path.endswith((".h5", ".hdf5", ".keras"))
    row.append(
        cell(call("checkpoint_sizes", folder, path), listed) if holds else "-"
    )
    if entry["flags"] is None:
        return [*row, "-", "-", "-", "-"]
    args = [path, *shlex.split(entry["flags"])]
    bare = call("model_prof", folder, path)
    return [
        *row,
        cell(
            call("model_prof", folder, *args) if entry["flags"] else bare,
            counted,
        ),
        "report" if isinstance(bare, dict) else bare,
        cell(
            call("cost_analysis", folder, *args, *ONE_STEP, "--memory_report"),
            lambda r: "ok",
        ),
        cell(call("thread_bench", folder, *args, *ONE_STEP), lambda r: "ok"),
    ]


def fingerprint(root):
    return {
        p: hashlib.sha256(p.read_bytes()).digest()
        for p in root.rglob("*")
        if p.is_file()
    }


def main(root):
    before, rows = fingerprint(root), []
    entries = json.loads((root / "models.json").read_text())
    line = "{:24}{:18}{:>16}  {:10}{:15}{}".format
    print(
        line(
            "model",
            "checkpoint_sizes",
            "model_prof MACs",
            "no flags",
            "cost_analysis",
            "thread_bench",
        )
    )
    subprocess.run(
        [sys.executable, SCRIPTS / "cost_analysis.py", "--recalibrate"],
        check=True,
        capture_output=True,
    )
    with ThreadPoolExecutor(2) as pool:
        for row in pool.map(lambda entry: check(root, entry), entries):
            print(line(*row), flush=True)
            rows.append(row)
    graphs = sum(entry["flags"] is not None for entry in entries)
    reports = sum(row[3] == "report" for row in rows)
    failures = sum("FAIL" in text for row in rows for text in row)
    unchanged = fingerprint(root) == before
    print(
        f"{reports} of {graphs} give a report with no flags; {failures} "
        f"failures; files unchanged: {unchanged}"
    )
    return int(
        failures > 0 or not unchanged or reports < SHARE_WITHOUT_FLAGS * graphs
    )


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
