"""Sharing independent jobs with a second core. Compiled code holds no GIL, so two kernels can run at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

Job = Callable[[], object]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(jobs: Sequence[Job], *, is_long: bool) -> None:
    """Run jobs of which none writes what another uses, and return when all have ended. Raises what one raised.

    If they are long enough to pay for waking it, a helper thread takes jobs from the end while this thread takes them
    from the start. So most stay with one core's cache, and nobody waits for a helper that finds no free core.
    """
    left = deque(jobs)
    if is_long and _CORES > 1:
        helper, is_in_use = _helper_of(os.getpid())
        if is_in_use.acquire(blocking=False):
            try:
                _share(left, helper)
            finally:
                is_in_use.release()
    _run_each(left.popleft)


@cache
def _helper_of(_process: int) -> tuple[ThreadPoolExecutor, threading.Lock]:
    """A forked process has lost its parent's thread."""
    return ThreadPoolExecutor(1, "learn"), threading.Lock()


def _share(left: deque[Job], helper: ThreadPoolExecutor) -> None:
    """Runs none if the interpreter is ending, when an executor takes no more work."""
    try:
        helping = helper.submit(_run_each, left.pop)
    except RuntimeError:
        return
    try:
        _run_each(left.popleft)
    finally:
        left.clear()
        if not helping.cancel():
            helping.result()


def _run_each(take: Callable[[], Job]) -> None:
    while True:
        try:
            job = take()
        except IndexError:
            return
        job()
