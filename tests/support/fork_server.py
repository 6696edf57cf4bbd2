"""The process that `forking.py` asks for forks. Each line of its input is a request, and gets one line in answer."""

import gc
import importlib
import json
import os
import runpy
import sys

from streamlearn.config.settings import LateLabelsConfig, ModelConfig, ShardSettings
from streamlearn.worker.warm_up import warm_up


def load_the_worker():
    """With the compiled code that most tests need. A fork loads the rest for itself."""
    gc.disable()
    for name in ("streamlearn.cli", "streamlearn.worker.start"):
        importlib.import_module(name)
    for learner in ("dualsgd", "auto"):
        model = ModelConfig(task="binary", learner=learner)
        warm_up(ShardSettings(model=model, late_labels=LateLabelsConfig(enabled=True)))
    gc.freeze()
    gc.enable()


def exit_status(pid):
    """None while the process runs."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def serve():
    """Returns only in a fork, with the request that it was made for."""
    for request in map(json.loads, sys.stdin):
        if "pid" in request:
            answer = exit_status(request["pid"])
        elif answer := os.fork():
            # Both sides do this, so that it is done before either goes on.
            os.setpgid(answer, answer)
        else:
            os.setpgid(0, 0)
            return request
        print(json.dumps(answer), flush=True)
    sys.exit()


def run(words, outputs, cwd, environment):
    """Does what `python -m` would do with these words."""
    for number, path in enumerate([os.devnull, *outputs]):
        with open(path, "ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    load_the_worker()
    run(**serve())
