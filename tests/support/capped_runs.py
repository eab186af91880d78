"""Run commands under caps on time and memory: capped_runs.py < commands.json

TensorFlow is imported once, and each command gets a fork of this process. It
prints each one's exit status, peak memory and stderr, as JSON.
"""

import importlib
import json
import os
import re
import resource
import signal
import sys
import tempfile

MOST_SECONDS = 60
MOST_BYTES = 4 * 2**30


def be_the_command(tool, words, err):
    os.dup2(err.fileno(), 2)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.alarm(MOST_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.argv = [tool, *words]
    status = 1
    try:
        status = importlib.import_module(tool).main()
    finally:
        os._exit(status)


def inherited_kilobytes():
    with open("/proc/self/status") as status:
        return int(re.search(r"RssAnon:\s*(\d+)", status.read())[1])


def main():
    importlib.import_module("tensorflow")
    outcomes = []
    for tool, *words in json.load(sys.stdin):
        importlib.import_module(tool)
        with tempfile.TemporaryFile("w+", errors="replace") as err:
            if not (child := os.fork()):
                be_the_command(tool, words, err)
            _, status, usage = os.wait4(child, 0)
            err.seek(0)
            outcome = {
                "status": os.waitstatus_to_exitcode(status),
                "kilobytes": usage.ru_maxrss,
                "added_bytes": 1024 * (usage.ru_maxrss - inherited_kilobytes()),
                "err": err.read(),
            }
        outcomes.append(outcome)
    json.dump(outcomes, sys.stdout)


if __name__ == "__main__":
    main()
