"""The demo's three parts: an embedded broker, the worker on a thread, and a producer that keeps pace with it."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path

from msgspec.structs import replace

from streamlearn.commands.demo.synthetic import JUMP_EVERY, synthetic_events
from streamlearn.commands.demo.view import View
from streamlearn.commands.output.plain_text import facts
from streamlearn.config.document import read_document
from streamlearn.config.load import config_from, configured_task, load_shard_settings
from streamlearn.config.settings import Config, TaskName
from streamlearn.datafiles import EventFile
from streamlearn.errors import InputError, StreamlearnError
from streamlearn.kafka.embedded import EmbeddedBroker, EmbeddedCluster
from streamlearn.kafka.sender import Sender
from streamlearn.observe.health import Health
from streamlearn.observe.logs import printable, set_up_logging
from streamlearn.observe.metrics import Metrics
from streamlearn.observe.server import serve
from streamlearn.records import EVENTS
from streamlearn.worker.start import run_worker

DEFAULT_RECORDS = 500_000
# Without --records, sending ends after this long.
DEFAULT_SENDING_S = 20.0
# The embedded broker drops a partition's oldest records past 5 MiB.
_MAX_UNREAD_BYTES = 3 * 2**20
_SLICE_BYTES = 2**18

Chunks = Iterable[tuple[list[bytes], list[bytes]]]


def run_demo(
    file: EventFile | None,
    task: TaskName | None,
    records: int | None,
    path: Path | None,
    stopper: Callable[[], threading.Event],
) -> str:
    """Blocks until the records are done or Ctrl-C, and gives the summary. Raises InputError if no row fits."""
    set_up_logging("warning")
    broker = EmbeddedBroker()
    inferred = file.infer_task() if file and not task and not configured_task(path) else None
    config = _config(path, task or inferred, file, broker.address)
    if config.late_labels.window_s and (file or records != 0):
        # All is sent to the events topic, and an empty labels topic would hold every window open.
        config = replace(config, topics=replace(config.topics, labels=None))
    metrics, health, stop, finished = Metrics(config), Health(), stopper(), threading.Event()
    with ExitStack() as stack:
        url = _serve(stack, config, metrics, health)
        print(_introduction(config, file, records, bool(inferred), url), end="\n\n", file=sys.stderr)
        pool = stack.enter_context(ThreadPoolExecutor(1, "worker"))
        stack.callback(finished.set)
        worker = pool.submit(run_worker, EmbeddedCluster(config, broker), metrics, health, finished, hurry=True)
        view = View(config, metrics, health)
        stack.enter_context(view.live or nullcontext())

        def wait_until(condition: Callable[[], bool]) -> bool:
            while not (stop.is_set() or worker.done()):
                view.refresh()
                if condition():
                    return True
                time.sleep(0.005)
            return False

        if wait_until(lambda: health.ready):
            if file or records != 0:
                chunks = ((c.keys, c.values) for c in file) if file else synthetic_events(config.model.task)
                with Sender(config, EmbeddedCluster(config, broker)) as sender:
                    _send(sender, config, _limited(chunks, records, file is not None), metrics, wait_until)
            if records == 0:
                wait_until(lambda: False)
        summary, dead_letters = view.summary(), view.dead_letters()
        none_fits = dead_letters and not view.total("predictions") and not stop.is_set()
    worker.result()
    if file and none_fits:
        raise InputError(
            f"{file.name}: no row fits a {config.model.task} task. Dead letters: {dead_letters}. "
            "`streamlearn evaluate` shows the lines"
        )
    return summary


def _config(path: Path | None, task: TaskName | None, file: EventFile | None, address: str) -> Config:
    task = task or (None if configured_task(path) else "binary")
    settings = load_shard_settings(path, task, file.categorical if file else ())
    document = read_document(path) if path else {}
    model = {**(document.get("model") or {}), "task": settings.model.task}
    kafka = {"bootstrap.servers": address, "fetch.wait.max.ms": "10"}
    config = config_from({"name": "demo", **document, "kafka": kafka, "model": model})
    late_labels = replace(config.late_labels, enabled=config.late_labels.enabled or bool(file and file.late_labels))
    # Under a name of its own, the demo can't prune a real deployment's checkpoints.
    name = config.name if config.name == "demo" else f"{config.name}-demo"
    # The embedded broker gives every topic several partitions.
    config = replace(config, model=replace(config.model, shards=1))
    return replace(config, name=name, features=settings.features, late_labels=late_labels)


def _serve(stack: ExitStack, config: Config, metrics: Metrics, health: Health) -> str:
    try:
        return stack.enter_context(serve(config.metrics, metrics, health))
    except StreamlearnError:
        return stack.enter_context(serve(replace(config.metrics, port=0), metrics, health))


def _introduction(config: Config, file: EventFile | None, records: int | None, inferred: bool, url: str) -> str:
    made_up = f"made up; its non-linear rule jumps every {JUMP_EVERY:,} records"
    source = f"{file.name}, label column {printable(repr(file.label_column))}" if file else made_up
    rows = [
        ("Data", source if file or records != 0 else "whatever you send, until Ctrl-C"),
        ("Task", config.model.task + (", inferred from the labels" if inferred else "")),
        ("Metrics", f"{url}/metrics"),
        ("Checkpoints", printable(str(Path(config.checkpoint.dir).absolute()))),
    ]
    if records == 0:
        rows += [
            ("Broker", config.kafka["bootstrap.servers"]),
            ("", "It keeps 5 MiB in each of 4 partitions, and guarantees nothing."),
            ("Send to", config.topics.events),
            ("", '{"id": "a1", "features": {"amount": 12.5}, "label": 1}'),
            ("Read from", config.topics.predictions),
        ]
    return facts(rows)


def _limited(chunks: Chunks, records: int | None, is_file: bool) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """Small slices, up to the number asked for."""
    left = records or (sys.maxsize if is_file else DEFAULT_RECORDS)
    deadline_s = time.monotonic() + DEFAULT_SENDING_S
    for keys, values in chunks:
        step = max(1, _SLICE_BYTES // max(map(len, values), default=1))
        for start in range(0, min(len(values), left), step):
            if records is None and time.monotonic() > deadline_s:
                print(f"Stopping after {DEFAULT_SENDING_S:.0f} s. --records N sends more.", file=sys.stderr)
                return
            rows = slice(start, min(start + step, left))
            yield keys[rows], values[rows]
        if (left := left - len(values)) <= 0:
            return


def _send(
    sender: Sender, config: Config, chunks: Chunks, metrics: Metrics, wait_until: Callable[[Callable[[], bool]], bool]
) -> None:
    """Send to partition 0, never further ahead of the worker than the broker can hold."""
    unread: deque[tuple[int, int]] = deque()

    def unread_bytes() -> int:
        series = metrics.partitions.get(0)
        while series and unread and unread[0][0] <= series.offsets[EVENTS]:
            unread.popleft()
        return sum(size for _, size in unread)

    sent = 0
    for keys, values in chunks:
        if not wait_until(lambda: unread_bytes() < _MAX_UNREAD_BYTES):
            return
        sender.send(config.topics.events, keys, values, partition=0)
        sent += len(values)
        unread.append((sent, sum(map(len, values)) + sum(map(len, keys))))
    sender.flush()
    wait_until(lambda: not unread_bytes())
