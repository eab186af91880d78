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
    """What to print of a result, or of what came in its place."""
    if isinstance(found, dict):
        return describe(found)
    return "FAIL asks" if found == "asks" else found


def against_reference(shown, figures, entry):
    """A cell that says whether the figures are those that models.json gives."""
    known = figures.keys() & entry.keys()
    if not known:
        return f"{shown} (no reference)"
    if any(figures[key] != entry[key] for key in known):
        return f"FAIL {shown}"
    return shown


def check(root, entry):
    """One model's row of the table."""

    def counted(found):
        macs = found["totals"]["macs"]
        if found["uncounted"]:
            return "FAIL partial"
        return against_reference(f"{macs:,}", {"macs": macs}, entry)

    def listed(found):
        tensors = found["tensors"]
        size = sum(t["bytes"] for t in tensors if t["dtype"] != "string")
        figures = {"tensors": len(tensors), "numeric_bytes": size}
        return against_reference(f"{len(tensors)} tensors", figures, entry)

    folder = root / entry["name"]
    path = entry["path"] or "."
    listing = "-"
    if "tensors" in entry or path.endswith((".h5", ".hdf5", ".keras")):
        listing = cell(call("checkpoint_sizes", folder, path), listed)
    if entry["flags"] is None:
        return [entry["name"], listing, "-", "-", "-", "-"]

    args = [path, *shlex.split(entry["flags"])]
    bare = call("model_prof", folder, path)
    with_flags = call("model_prof", folder, *args) if entry["flags"] else bare
    cost = call("cost_analysis", folder, *args, *ONE_STEP, "--memory_report")
    threads = call("thread_bench", folder, *args, *ONE_STEP)
    return [
        entry["name"],
        listing,
        cell(with_flags, counted),
        "report" if isinstance(bare, dict) else bare,
        cell(cost, lambda found: "ok"),
        cell(threads, lambda found: "ok"),
    ]


def fingerprint(root):
    return {
        p: hashlib.sha256(p.read_bytes()).digest()
        for p in root.rglob("*")
        if p.is_file()
    }


def main(root):
    before = fingerprint(root)
    rows = []
    entries = json.loads((root / "models.json").read_text())
    line = "{:22}{:28}{:>29}  {:10}{:15}{}".format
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
