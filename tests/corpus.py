"""Every tool on folders of real models: corpus.py FOLDER...

A folder's models.json gives each model's `name` (its subfolder), `path`,
`flags` (null if it has no graph), and where known its `macs`, `params`,
`tensors` and `numeric_bytes`. `opaque` names the layers whose code is not in
the file: the count must be partial in just those. A folder called jax_export is
one model, whose figures are below. Exits with 1 if any check fails.

With --variants it shows instead which models convert, and why the rest do not.
"""

import collections
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"
ONE_STEP = ["--steps", "1", "--warmup", "0"]
SHARE_WITHOUT_FLAGS = 0.7
KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")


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
        if clean and re.search(r"\s-", done.stderr)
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
        totals = found["totals"]
        left_out = {op["name"] for op in found["uncounted"]}
        if left_out != set(entry.get("opaque", [])):
            return f"FAIL partial in {sorted(left_out)[:3]}"
        if "opaque" in entry and "made up" in found["weights"]:
            return "FAIL made-up weights"
        shown = f"{totals['macs']:,}{' (partial)' if left_out else ''}"
        figures = {"macs": totals["macs"], "params": totals["params"]}
        return against_reference(shown, figures, entry)

    def sized(found):
        """A TFLite model, which the interpreter may refuse."""
        if set(found["unsized"]) != set(entry.get("opaque", [])):
            return "FAIL unmarked"
        return "ok" if found["latency_ms"] else "ok (not run)"

    def ran(found):
        stand_ins = {layer["name"] for layer in found.get("stand_ins", [])}
        is_marked = stand_ins == set(entry.get("opaque", []))
        return "ok" if is_marked else "FAIL unmarked"

    def listed(found):
        tensors = found["tensors"]
        size = sum(t["bytes"] for t in tensors if t["dtype"] != "string")
        figures = {"tensors": len(tensors), "numeric_bytes": size}
        return against_reference(f"{len(tensors)} tensors", figures, entry)

    folder = root / entry["name"]
    path = entry["path"] or "."
    listing = "-"
    is_lite = path.endswith(".tflite")
    if is_lite or "tensors" in entry or path.endswith(KERAS_SUFFIXES):
        listing = cell(call("checkpoint_sizes", folder, path), listed)
    if entry["flags"] is None:
        return [entry["name"], listing, "-", "-", "-", "-"]

    args = [path, *shlex.split(entry["flags"])]
    bare = call("model_prof", folder, path)
    with_flags = call("model_prof", folder, *args) if entry["flags"] else bare
    cost = call("cost_analysis", folder, *args, *ONE_STEP, "--memory_report")
    threads = call("thread_bench", folder, *args, *ONE_STEP)
    is_refused = is_lite and cell(cost, sized) == "ok (not run)"
    return [
        entry["name"],
        listing,
        cell(with_flags, counted),
        "report" if isinstance(bare, dict) else bare,
        cell(cost, sized if is_lite else ran),
        "refused" if is_refused and threads == "asks" else cell(threads, ran),
    ]


def fingerprint(root):
    return {
        p: hashlib.sha256(p.read_bytes()).digest()
        for p in root.rglob("*")
        if p.is_file()
    }


def check_jax_export(root):
    """The figures of a strided convolution, a product and a scan of 7."""
    found = call("model_prof", root, ".", "--batch_size", "3")
    rows = cell(found, lambda f: {r["name"]: r["macs"] for r in f["layers"]})
    expected = {"stem": 3 * 13_824, "head": 3 * 40, "rnn": 3 * 175}
    is_right = rows == expected and not found["uncounted"]
    is_right = is_right and found["totals"]["params"] == 281
    print(f"{root.name} at a batch of 3: {rows}{'' if is_right else ' FAIL'}")
    return int(not is_right)


def check_folder(root):
    if root.name == "jax_export":
        return check_jax_export(root)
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


def variants_of(root, entry):
    """Each variant's error, or why it has none."""
    args = [entry["path"] or ".", *shlex.split(entry["flags"]), *ONE_STEP]
    found = call("thread_bench", root / entry["name"], *args, "--variants=all")
    if not isinstance(found, dict):
        return {"graph": cell(found, None)}
    return {
        row["variant"]: row["error"]
        or row.get("output_problem")
        or row["output_error"]
        for row in found["results"]
    }


def show_variants(root):
    entries = json.loads((root / "models.json").read_text())
    entries = [entry for entry in entries if entry["flags"] is not None]
    worked = collections.Counter()
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda entry: variants_of(root, entry), entries)
        for entry, outcome in zip(entries, outcomes, strict=True):
            for variant, error in outcome.items():
                print(f"{entry['name']:22}{variant:16}{error}", flush=True)
                worked[variant] += not isinstance(error, str)
    print(f"Of {len(entries)} models: {dict(worked)}")


def main(folders):
    if "--variants" in folders:
        folders.remove("--variants")
        for folder in folders:
            show_variants(Path(folder).resolve())
        return 0
    subprocess.run(
        [sys.executable, SCRIPTS / "cost_analysis.py", "--recalibrate"],
        check=True,
        capture_output=True,
    )
    return max(check_folder(Path(folder).resolve()) for folder in folders)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
