"""Sharing independent jobs with a second core. Compiled code holds no GIL, so two kernels can run at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

Job = Callable[[], object]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Its thread starts with the first job.
_helper, _is_in_use = ThreadPoolExecutor(1, "learn"), threading.Lock()


def run_all(jobs: Sequence[Job], *, is_long: bool) -> None:
    """Run jobs of which none writes what another uses, and return when all have ended. Raises what one raised.

    If they are long enough to pay for waking it, a helper thread takes jobs from the end while this thread takes them
    from the start. So most stay with one core's cache, and nobody waits for a helper that finds no free core.
    """
    left = deque(jobs)
    if not (is_long and _CORES > 1 and _is_in_use.acquire(blocking=False)):
        return _run_each(left.popleft)
    try:
        helping = _helper.submit(_run_each, left.pop)
        try:
            _run_each(left.popleft)
        finally:
            left.clear()
            if not helping.cancel():
                wait([helping])
    finally:
        _is_in_use.release()
    return None if helping.cancelled() else helping.result()


def _run_each(take: Callable[[], Job]) -> None:
    while True:
        try:
            job = take()
        except IndexError:
            return
        job()
