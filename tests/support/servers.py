"""Starting servers for tests: on loopback ports, waited for, and never outliving the test run."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import forking

# Below the range that the system gives to outgoing connections, so none takes a stopped server's port.
PORTS = range(15_000, 30_000)
# A port is chosen some time before its server binds it, so processes that test side by side each have their own.
if _worker := os.environ.get("PYTEST_XDIST_WORKER"):
    PORTS = PORTS[int(_worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]
_ports_given = set()
LONGEST_BETWEEN_LOOKS_S = 0.3


def unavailable(reason):
    """Skips the running test for lack of something. In CI, where nothing may be lacking, fails it."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def cache_dir():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamlearn"


def tools_dir():
    return cache_dir().absolute() / "tools"


def find_program(name):
    """The path of a program among those that `make tools` fetched, or else on PATH, or else None."""
    return shutil.which(name, path=tools_dir() / "bin") or shutil.which(name)


def program(name, package):
    """As `find_program`, but `unavailable` in place of None."""
    return find_program(name) or unavailable(f"needs {name}: install {package}")


def is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port():
    """A loopback port that nothing listens on and that this process has not been given before."""
    while True:
        port = random.SystemRandom().choice(PORTS)
        if port not in _ports_given and is_free(port):
            _ports_given.add(port)
            return port


def wait_until(condition, what, timeout_s=60.0, every_s=0.05):
    """Returns the first true value of `condition()`, or raises TimeoutError naming `what`.

    It looks less often as the wait goes on, since each look takes CPU time from what is being waited for.
    """
    started_s = time.monotonic()
    while not (value := condition()):
        waited_s = time.monotonic() - started_s
        if waited_s > timeout_s:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(max(every_s, min(waited_s / 10, LONGEST_BETWEEN_LOOKS_S)))
    return value


class Server:
    """A process that logs to a file and dies with this one, even if this one gets `kill -9`.

    Its standard output goes to the log too, unless `stdout` names another file.
    """

    def __init__(self, command, log, stdout=None, **options):
        self.log = Path(log)
        self.log.touch()
        self.process = forking.start(command, stdout or self.log, self.log, **options)
        # The guard's input closes when this process ends, however it ends.
        self._guard = subprocess.Popen(
            ["sh", "-c", 'read _; kill -9 -"$0"', str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def running(self):
        return self.process.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, what, timeout_s=60.0):
        """As `wait_until`, but gives up when the server ends, and shows its log."""
        try:
            value = wait_until(lambda: not self.running or condition(), what, timeout_s)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.output()[-4000:]}") from None
        if not self.running:
            raise RuntimeError(f"the server ended before {what}\n{self.output()[-4000:]}")
        return value

    def stop(self, timeout_s=60.0):
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(timeout_s)
        finally:
            self.kill()

    def kill(self):
        """`kill -9`, to the server and all that it started."""
        # Once the server has been waited for, its id may be another's.
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self._guard.kill()
        self._guard.wait()
        self._guard.stdin.close()
        self.process.wait()
