"""Run commands under caps on time and memory: capped_runs.py < commands.json

TensorFlow is imported once, and each command gets a fork of this process. It
prints each one's exit status and peak memory, as JSON.
"""

import importlib
import json
import os
import resource
import signal
import sys

MOST_SECONDS = 60
MOST_BYTES = 4 * 2**30


def be_the_command(tool, words):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.alarm(MOST_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.argv = [tool, *words]
    status = 1
    try:
        status = importlib.import_module(tool).main()
    finally:
        os._exit(status)


def main():
    importlib.import_module("tensorflow")
    outcomes = []
    for tool, *words in json.load(sys.stdin):
        importlib.import_module(tool)
        if not (child := os.fork()):
            be_the_command(tool, words)
        _, status, usage = os.wait4(child, 0)
        outcomes.append([os.waitstatus_to_exitcode(status), usage.ru_maxrss])
    json.dump(outcomes, sys.stdout)


if __name__ == "__main__":
    main()
