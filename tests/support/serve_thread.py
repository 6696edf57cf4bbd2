"""`serve` inside the test's process, for tests that need no signal and no second loading of Numba."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

from streamlearn.commands.serve import serve_until
from streamlearn.serve import follower
from tests.support.deployment import ServeClient
from tests.support.servers import free_port, wait_until


class _Running(ServeClient):
    def __init__(self, name, port, future):
        self.url, self.path, self._future = f"http://127.0.0.1:{port}", f"/v1/models/{name}", future

    def wait_until(self, condition, what, timeout_s=60.0):
        return wait_until(lambda: self._future.result() if self._future.done() else condition(), what, timeout_s)


@contextmanager
def serve_thread(deployment, **changes):
    port, stop = free_port(), threading.Event()
    path = deployment.write_config(serve={"port": port}, **changes)
    with mock.patch.object(follower, "gc"), ThreadPoolExecutor(1) as pool:
        running = pool.submit(serve_until, stop, path)
        try:
            yield _Running(deployment.name, port, running)
        finally:
            stop.set()
    running.result()
