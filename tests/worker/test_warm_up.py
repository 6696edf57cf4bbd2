"""A first start leaves compiling to child processes, and depends on them for nothing else."""

import contextlib
import os
import subprocess
import sys

import psutil
import pytest

from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.worker import warm_up
from tests.support.servers import wait_until

# Prints how many compiler passes this process ran, with a real batch after the warm-up.
PROGRAM = """
import sys, threading
from numba.core import event
from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.worker.pipeline import Pipeline
from streamlearn.shard.shard import Shard
from streamlearn.worker.warm_up import warm_up
from tests.support.events import messages_of

settings = ShardSettings(model=ModelConfig(task="multiclass", learner="fogd"), features=FeaturesConfig(scale="none"))
stop = threading.Event()
threading.Thread(target=lambda: sys.stdin.readline() and stop.set(), daemon=True).start()
with event.install_recorder("numba:run_pass") as compiles:
    warm_up(settings, stop)
    if not stop.is_set():
        records = [{"features": {"a": row, "b": "c"}, "label": row % 3} for row in range(50)]
        assert len(Pipeline(Shard(settings)).process(messages_of(records)).values) == 50
print(len(compiles.buffer), flush=True)
"""


def compiling_child(process):
    with contextlib.suppress(psutil.Error):
        return next((child for child in psutil.Process(process.pid).children() if "learner" in child.cmdline()), None)
    return None


def has_ended(child):
    with contextlib.suppress(psutil.NoSuchProcess):
        return child.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def first_start(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], env=environment, **pipes) as process:
        yield process, wait_until(lambda: compiling_child(process), "a child process")
        process.kill()


@pytest.mark.slow
def test_the_process_compiles_nothing_itself(first_start):
    process, _ = first_start
    assert (process.communicate(timeout=300)[0], process.returncode) == (b"0\n", 0)


@pytest.mark.slow
def test_the_process_compiles_for_itself_if_a_child_leaves_nothing_in_the_cache(first_start):
    process, child = first_start
    child.kill()
    assert int(process.communicate(timeout=300)[0]) > 0


def test_a_child_ends_with_its_parent(first_start, tmp_path):
    process, child = first_start
    child.suspend()
    process.kill()
    process.wait()
    child.resume()
    wait_until(lambda: has_ended(child), "the child ending")
    assert not list(tmp_path.rglob("*run_rows*.nbc"))


def test_a_stop_ends_the_children_before_they_have_compiled(first_start, tmp_path):
    process, child = first_start
    child.suspend()
    assert process.communicate(b"stop\n", timeout=60)[0] == b"0\n"
    assert not child.is_running()
    assert not list(tmp_path.rglob("*write_predictions*.nbc"))


def test_the_learner_alone_can_be_run_under_settings_that_name_entities():
    settings = ShardSettings(model=ModelConfig(task="binary"), features=FeaturesConfig(entities=("card",)))
    warm_up._run_learner(settings)
    assert warm_up._runs_from_cache(warm_up._run_learner, settings)
