"""Getting a shard's compiled code ready.

What is neither precompiled nor cached is compiled by child processes, because compiling leaves some 150 MiB behind
for good. Where that fails, or no cache folder is writable, this process compiles it.
"""

import contextlib
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Container, Iterator
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

import msgspec
import numpy as np
from msgspec.structs import replace

from streamlearn.codecs.messages import Messages
from streamlearn.compiled.compiling import NotCached, only_from_cache
from streamlearn.config.settings import FeaturesConfig, ShardSettings
from streamlearn.model.model import Model
from streamlearn.records import Cells
from streamlearn.shard.shard import Shard
from streamlearn.steps import Steps
from streamlearn.worker.pipeline import Pipeline
from streamlearn.worker.workload import run_avro, run_protobuf, run_stream

log = logging.getLogger(__name__)

# Batches and compiling both make objects by the thousand, and every collection would walk Numba's.
OBJECTS_BETWEEN_COLLECTIONS = 50_000
_LOOK_EVERY_S = 0.05
# Enough of the made-up stream to meet every kind of field, and to restore a shard that has met them.
_BATCH_SIZES = (20, 2)
_LABELS_FOR_TREES = 20


def warm_up(settings: ShardSettings, stop: threading.Event | None = None, *, hurry: bool = False) -> None:
    """Blocks until the code is loaded or `stop` is set. With `hurry` it takes a second core, and more memory."""
    # The made-up stream has labels and fields of its own. Only whether there are entities decides what is compiled.
    entities = ("user",) if settings.features.entities else ()
    settings = replace(
        settings,
        model=replace(settings.model, classes=None, frozen=False),
        features=FeaturesConfig(scale=settings.features.scale, categorical=("code",), entities=entities),
        late_labels=replace(settings.late_labels, default=None),
    )
    if _runs_from_cache(_run_shard, settings):
        return
    log.info("compiling the model for this machine, which takes about half a minute and is done once")
    stop = stop or threading.Event()
    # The learner is half of the work. The whole shard gets to it last, and then finds it in the cache.
    for parts in [("learner", "shard")] if hurry else [("learner",), ("shard",)]:
        _run_children(parts, settings, stop)
        if stop.is_set():
            return
        if not _runs_from_cache(_run_learner, settings):
            log.warning("nothing compiled could be cached, so this start is slow: is NUMBA_CACHE_DIR on a full disk?")
            break
    _run_shard(settings)


def warm_up_formats(formats: Container[str | None], settings: ShardSettings, stop: threading.Event) -> None:
    """The same for the readers of Avro and Protobuf, which most workers never need."""
    for name in ("avro", "protobuf"):
        if name in formats and not _runs_from_cache(_PARTS[name], settings):
            _run_children((name,), settings, stop)
            if not stop.is_set():
                _PARTS[name](settings)


@contextlib.contextmanager
def compiling_ahead(settings: ShardSettings) -> Iterator[IO[bytes] | None]:
    """Have a child compile the learner, while this process compiles the rest of what any stream needs.

    Gives a pipe that ends once the learner is cached, or None if no child is needed or can be started.
    """
    model = replace(settings.model, classes=None, flag_rate=None)
    settings = ShardSettings(model=model, features=FeaturesConfig(scale=settings.features.scale))
    with contextlib.ExitStack() as stack:
        pipe = None
        if not _runs_from_cache(_run_learner, settings):
            with contextlib.suppress(OSError):
                pipe = stack.enter_context(_child("learner", settings, PIPE)).stdout
                _run_without_learner(settings)
        yield pipe


def _runs_from_cache(run: Callable[[ShardSettings], None], settings: ShardSettings) -> bool:
    with contextlib.suppress(NotCached), only_from_cache():
        run(settings)
        return True
    return False


def _run_children(parts: tuple[str, ...], settings: ShardSettings, stop: threading.Event) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        children = [stack.enter_context(_child(part, settings)) for part in parts]
        while any(child.poll() is None for child in children) and not stop.is_set():
            stop.wait(_LOOK_EVERY_S)


@contextlib.contextmanager
def _child(part: str, settings: ShardSettings, stdout: int = DEVNULL) -> Iterator[Popen[bytes]]:
    command = [sys.executable, "-P", "-m", __name__, part, msgspec.json.encode(settings).decode()]
    with Popen(command, stdin=PIPE, stdout=stdout, stderr=DEVNULL) as child:
        try:
            yield child
        finally:
            child.kill()


def _run_learner(settings: ShardSettings) -> None:
    """On plain numbers, which is all that it can take without the rest of the shard."""
    model = Model(ShardSettings(model=settings.model))
    model.learner.grow(np.zeros(1, np.bool_), 2 if settings.model.task == "multiclass" else 1)
    rows = _LABELS_FOR_TREES
    cells = Cells(
        (), np.zeros(0, np.int64), np.zeros(rows + 1, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.int64)
    )
    steps = Steps(cells, np.zeros(rows, np.int64), np.ones(rows, np.bool_), np.ones(rows))
    steps.targets = steps.remembered_targets = steps.relative_weights = steps.codes
    steps.raw, steps.learned = np.ones((rows, 1)), np.arange(rows)
    model.learner.run(np.ones((rows, 1), np.float32), steps)


def _run_without_learner(settings: ShardSettings) -> None:
    shard = Shard(settings)
    shard.model.learner.run = lambda matrix, steps: np.zeros((len(steps), 1))  # type: ignore[method-assign]
    Pipeline(shard).process(Messages.of_events([None], [b'{"features":{"x":1},"label":1}']))


def _run_shard(settings: ShardSettings) -> None:
    run_stream(settings, _BATCH_SIZES)


_PARTS: dict[str, Callable[[ShardSettings], None]] = {
    "avro": lambda _: run_avro(),
    "protobuf": lambda _: run_protobuf(),
    "learner": _run_learner,
    "shard": _run_shard,
}


def _end_with_parent() -> None:
    """The parent never writes to the pipe, and the system closes it however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    _PARTS[sys.argv[1]](msgspec.json.decode(sys.argv[2], type=ShardSettings))
