"""A second core changes nothing but the time."""

import subprocess
import sys
import threading
from textwrap import dedent

import pytest

from streamlearn.compiled import sharing
from streamlearn.compiled.sharing import run_all


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(sharing, "_CORES", 2)


def test_long_jobs_run_at_the_same_time_and_each_once():
    meeting, ran = threading.Barrier(2, timeout=60), []
    run_all([meeting.wait, *(lambda n=n: ran.append(n) for n in range(50)), meeting.wait], is_long=True)
    assert sorted(ran) == list(range(50))


def test_short_jobs_and_those_within_a_job_stay_on_their_thread():
    def threads_of(is_long):
        found = set()
        run_all([lambda: found.add(threading.current_thread())] * 100, is_long=is_long)
        return found == {threading.current_thread()}

    within = []
    run_all([lambda: within.append(threads_of(True))] * 2, is_long=True)
    assert (threads_of(False), within) == (True, [True, True])


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_is_raised_once_the_other_job_has_ended(failing):
    meeting, has_failed, ended = threading.Barrier(2, timeout=60), threading.Event(), []

    def fail():
        meeting.wait()
        has_failed.set()
        raise IndexError

    def finish():
        meeting.wait()
        ended.append(has_failed.wait(60))

    with pytest.raises(IndexError):
        run_all([finish, fail] if failing else [fail, finish], is_long=True)
    assert ended == [True]


def test_jobs_run_in_a_forked_process_and_while_the_interpreter_ends():
    program = """
        import atexit, os, threading
        from streamlearn.compiled import sharing
        sharing._CORES, meeting = 2, threading.Barrier(2, timeout=60)
        sharing.run_all([meeting.wait] * 2, is_long=True)
        if not os.fork():
            sharing.run_all([meeting.wait] * 2, is_long=True)
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        atexit.register(sharing.run_all, [lambda: print("ran")] * 2, is_long=True)
    """
    assert subprocess.check_output([sys.executable, "-c", dedent(program)], text=True).split() == ["7", "ran", "ran"]
