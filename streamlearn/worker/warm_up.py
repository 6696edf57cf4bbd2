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
from collections.abc import Callable, Iterator
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

import msgspec
import numpy as np
from msgspec.structs import replace

from streamlearn.codecs.avro_json import AvroToJson
from streamlearn.codecs.json.times import read_times_ms
from streamlearn.codecs.messages import Messages
from streamlearn.compiled.compiling import NotCached, only_from_cache
from streamlearn.config.settings import FeaturesConfig, ShardSettings
from streamlearn.features.cells import count_rows
from streamlearn.learners.factory import create_learner
from streamlearn.model.reasons import reasons_for
from streamlearn.shard.late.watermarks import due_times
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, decode_checkpoint, encode_checkpoint
from streamlearn.worker.pipeline import Pipeline

log = logging.getLogger(__name__)

# Batches and compiling both make objects by the thousand, and every collection would walk Numba's.
OBJECTS_BETWEEN_COLLECTIONS = 50_000
_LOOK_EVERY_S = 0.05


def warm_up(
    settings: ShardSettings, stop: threading.Event | None = None, *, hurry: bool = False, tells: bool = False
) -> None:
    """Blocks until the code is loaded or `stop` is set.

    With `hurry` it takes a second core, and more memory. With `tells` it logs that there is something to compile.
    """
    model, late = replace(settings.model, classes=None, frozen=False), replace(settings.late_labels, default=None)
    settings = replace(settings, model=model, late_labels=late)
    # Only whether there are entities decides what is compiled.
    entities = ("kind",) if settings.features.entities else ()
    settings = replace(
        settings, features=FeaturesConfig(scale=settings.features.scale, categorical=("code",), entities=entities)
    )
    if _runs_from_cache(_run_shard, settings):
        return
    if tells:
        log.info("compiling the model for this machine, which takes about a minute and is done once")
    stop = stop or threading.Event()
    # The learner is half of the work. The whole shard gets to it last, and then finds it in the cache.
    for parts in [("learner", "shard")] if hurry else [("learner",), ("shard",)]:
        with contextlib.suppress(OSError):
            _run_children(parts, settings, stop)
        if stop.is_set():
            return
        if not _runs_from_cache(_run_learner, settings):
            log.warning("nothing compiled could be cached, so this start is slow: is NUMBA_CACHE_DIR on a full disk?")
            break
    _run_shard(settings)


def warm_up_avro(settings: ShardSettings, stop: threading.Event) -> None:
    """The same for the reader of Avro, which most workers never need."""
    if not _runs_from_cache(_run_avro, settings):
        with contextlib.suppress(OSError):
            _run_children(("avro",), settings, stop)
        if not stop.is_set():
            _run_avro(settings)


@contextlib.contextmanager
def compiling_ahead(settings: ShardSettings) -> Iterator[IO[bytes] | None]:
    """Have a child compile what any stream needs, starting with the learner, while the caller gets on with its own.

    Gives a pipe that ends once the learner is cached, or None if no child is needed or can be started.
    """
    model = replace(settings.model, classes=None, flag_rate=None)
    settings = ShardSettings(model=model, features=FeaturesConfig(scale=settings.features.scale))
    with contextlib.ExitStack() as stack:
        pipe = None
        if not _runs_from_cache(_run_learner, settings):
            with contextlib.suppress(OSError):
                pipe = stack.enter_context(_child("numbers", settings, PIPE)).stdout
        yield pipe


def _runs_from_cache(run: Callable[[ShardSettings], None], settings: ShardSettings) -> bool:
    with contextlib.suppress(NotCached), only_from_cache():
        run(settings)
        return True
    return False


def _run_children(parts: tuple[str, ...], settings: ShardSettings, stop: threading.Event) -> None:
    with contextlib.ExitStack() as stack:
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
    learner = create_learner(settings.model)
    learner.grow(1, 2 if settings.model.task == "multiclass" else 1)
    learner.run(np.ones((1, 1), np.float32), np.ones(1))


def _run_avro(_settings: ShardSettings) -> None:
    AvroToJson({"type": "long"}, {})([b"\0"])


def _run_numbers(settings: ShardSettings) -> None:
    _run_learner(settings)
    # This ends the parent's pipe.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    Pipeline(Shard(settings)).process(Messages.of_events([None], [b'{"features":{"x":1},"label":1}']))


def _run_shard(settings: ShardSettings) -> None:
    """Take a throwaway shard through every compiled path that these settings use."""
    values = [
        b'{"id":%d,"features":{"x":%d,"kind":"k%d","code":1,"text":"a b"},"time":1700000000,"label":%s}'
        % (row, row, row % 2, label)
        for row, label in enumerate([b"1", b"0", b"1", b"0", b"1", b"0", b"null"])
    ] + [b'{"id":6,"label":1}']
    pipeline = Pipeline(Shard(settings))
    messages = Messages.of_events([None] * len(values), values)
    times_ms, _ = read_times_ms(messages.values, messages.timestamps_ms)
    due_times(times_ms, 1, 0, np.empty_like(times_ms))
    (batch,) = pipeline.process(messages).batches
    count_rows(pipeline.shard.model.read(batch.features))
    if settings.predictions.reasons:
        cells, rows = pipeline.shard.model.read(batch.features), np.arange(1)
        reasons_for(pipeline.shard.model, cells, np.array(batch.times_ms), np.zeros(1), rows, 1)
    decode_checkpoint(b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard)))).shard.report()


def _end_with_parent() -> None:
    """The parent never writes to the pipe, and the system closes it however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    parts = {"avro": _run_avro, "learner": _run_learner, "numbers": _run_numbers, "shard": _run_shard}
    parts[sys.argv[1]](msgspec.json.decode(sys.argv[2], type=ShardSettings))
