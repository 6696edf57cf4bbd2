"""Starting `python -m MODULE` as a fork of a process that has already loaded the worker and its compiled code.

Loading them is most of what a short-lived worker costs, and tests start hundreds. A fork is a real process, with its
own signals, log and exit status, and the fork server has never made a Kafka client or read a configuration.
"""

import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

# Only pytest sets it. Benchmarks and soaks measure workers that start as a user's do.
is_enabled = False

_CHECKOUT = Path(__file__).resolve().parents[2]
# Without what the first test to fork may have changed.
_ENVIRONMENT = dict(os.environ)
_one_request_at_a_time = threading.Lock()


def start(command, stdout, stderr, *, cwd=None, env=None, **options):
    """Starts a command as the leader of a process group, appending to two files. Gives a Popen, or its like.

    A command with its own `env` is never forked, since libraries read the environment when they are loaded.
    """
    words = [str(word) for word in command]
    if is_enabled and words[:2] == [sys.executable, "-m"] and env is None and not options:
        request = {"words": words[2:], "outputs": [str(stdout), str(stderr)], "cwd": str(cwd or Path.cwd())}
        return Fork(words, _ask(request | {"environment": dict(os.environ)}))
    with open(stdout, "ab") as out, open(stderr, "ab") as err:
        files = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        return subprocess.Popen(words, cwd=cwd, env=env, start_new_session=True, **files, **options)


class Fork:
    """The part of Popen that tests use, for a child of the fork server."""

    def __init__(self, args, pid):
        self.args, self.pid, self.returncode = args, pid, None
        self._polling = threading.Lock()

    def poll(self):
        with self._polling:
            if self.returncode is None:
                self.returncode = _ask({"pid": self.pid})
            return self.returncode

    def wait(self, timeout=None):
        started_s = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - started_s > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        # Once it has been waited for, its id may be another's.
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


@functools.cache
def _fork_server():
    """It ends when its input closes, however this process ends."""
    command = [sys.executable, "-m", "tests.support.fork_server"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=_CHECKOUT, env=_ENVIRONMENT, start_new_session=True, **pipes)


def _ask(request):
    with _one_request_at_a_time:
        server = _fork_server()
        print(json.dumps(request), file=server.stdin, flush=True)
        if not (answer := server.stdout.readline()):
            raise RuntimeError(f"the fork server has ended with status {server.wait()}")
        return json.loads(answer)
