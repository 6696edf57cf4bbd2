"""Sharing independent jobs with a second core. Compiled code holds no GIL, so two kernels can run at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(jobs: Sequence[Callable[[], T]], *, is_long: bool) -> list[T]:
    """Run jobs of which none writes what another uses, and return their results in order. Raises what one raised.

    If they are long enough to pay for waking it, a helper thread takes jobs from the end while this thread takes them
    from the start. So most stay with one core's cache, and nobody waits for a helper that finds no free core.
    """
    if not (is_long and _CORES > 1 and len(jobs) > 1):
        return [job() for job in jobs]
    helper, is_in_use = _helper_of(os.getpid())
    left, results, helping = deque(enumerate(jobs)), dict[int, T](), None

    def run_each(take: Callable[[], tuple[int, Callable[[], T]]]) -> None:
        while True:
            try:
                place, job = take()
            except IndexError:
                return
            results[place] = job()

    has_helper = is_in_use.acquire(blocking=False)
    try:
        # An executor takes no more work once the interpreter is ending.
        with suppress(RuntimeError):
            helping = helper.submit(run_each, left.pop) if has_helper else None
        run_each(left.popleft)
    finally:
        left.clear()
        error = helping.exception() if helping and not helping.cancel() else None
        if has_helper:
            is_in_use.release()
    if error:
        raise error
    return [results[place] for place in range(len(jobs))]


@cache
def _helper_of(_process: int) -> tuple[ThreadPoolExecutor, threading.Lock]:
    """A forked process has lost its parent's thread."""
    return ThreadPoolExecutor(1, "learn"), threading.Lock()
