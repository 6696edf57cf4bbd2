"""`evaluate` compiles each kernel when the file first needs it. This says so, and keeps it out of the timings."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import IO, Any

from numba.core import event

from streamlearn.commands.output.progress import FileProgress
from streamlearn.compiled.compiling import PREPARING
from streamlearn.config.settings import ShardSettings
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, compiling_ahead

# What a user would call the code of each layer.
_PARTS = {"codecs": "the record reader and writer", "learners": "the learner", "features": "the feature encoder"}
_OTHER_PART = "the scoring"
_COMPILER_PASS = "numba:run_pass"


class CompileWatch(event.Listener):  # type: ignore[misc]
    """Listens while kernels are loaded or compiled. One that is compiled for another counts as part of that."""

    def __init__(self, progress: FileProgress) -> None:
        self.waited_s = self.model_waited_s = 0.0
        # It ends when a child process has compiled the learner.
        self.learner_pipe: IO[bytes] | None = None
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
        if self._layer == "learners" and (pipe := self.learner_pipe):
            self._tell()
            pipe.read()
            self.learner_pipe = None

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
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    watch = CompileWatch(progress)
    with (
        event.install_listener(PREPARING, watch),
        event.install_listener(_COMPILER_PASS, watch),
        compiling_ahead(settings) as watch.learner_pipe,
    ):
        yield watch
