"""`evaluate` compiles each kernel when the file first needs it. This says so, and keeps it out of the timings."""

import contextlib
import sys
from collections.abc import Iterator
from subprocess import Popen
from time import perf_counter
from typing import Any

from numba.core import event

from streamlearn.commands.output.progress import FileProgress
from streamlearn.compiled.compiling import PREPARING
from streamlearn.config.settings import ShardSettings
from streamlearn.worker.warm_up import learner_compiler

# What a user would call the code of each layer.
_PARTS = {"codecs": "the record reader and writer", "learn": "the learner", "shard": "the scoring"}
_OTHER_PART = "the feature encoder"
_COMPILER_PASS = "numba:run_pass"


class CompileWatch(event.Listener):  # type: ignore[misc]
    """Listens while kernels are loaded or compiled. One that is compiled for another counts as part of that."""

    def __init__(self, progress: FileProgress) -> None:
        self.waited_s = self.model_waited_s = 0.0
        self.learner_compiler: Popen[bytes] | None = None
        self._progress = progress
        self._depth, self._layer, self._started = 0, "", 0.0
        self._told: set[str] = set()

    def on_start(self, started: Any) -> None:
        if started.kind == _COMPILER_PASS:
            self._tell()
            return
        if not self._depth:
            self._layer, self._started = started.data.split(".")[1], perf_counter()
        self._depth += 1
        if self._layer == "learn" and self.learner_compiler and self.learner_compiler.poll() is None:
            self._tell()
            self.learner_compiler.wait()

    def on_end(self, ended: Any) -> None:
        if ended.kind == _COMPILER_PASS:
            return
        self._depth -= 1
        if not self._depth:
            waited_s = perf_counter() - self._started
            self.waited_s += waited_s
            self.model_waited_s += waited_s * (self._layer != "codecs")

    def _tell(self) -> None:
        activity = f"Compiling {_PARTS.get(self._layer, _OTHER_PART)} (first run only)"
        if not self._progress.disable:
            self._progress.show(activity)
        elif activity not in self._told:
            self._told.add(activity)
            print(activity, file=sys.stderr, flush=True)


@contextlib.contextmanager
def watching(settings: ShardSettings, progress: FileProgress) -> Iterator[CompileWatch]:
    """Every file needs the learner, which is half of the work, so a second core compiles that meanwhile."""
    watch = CompileWatch(progress)
    with (
        event.install_listener(PREPARING, watch),
        event.install_listener(_COMPILER_PASS, watch),
        learner_compiler(settings) as watch.learner_compiler,
    ):
        yield watch
