"""Whether a worker with this configuration could go on from the stored state."""

import time
from contextlib import closing
from functools import partial

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.progress import counted
from streamlearn.kafka.cluster import Cluster, Topic
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import Cancelled, Reader
from streamlearn.kafka.sharding import shard_count
from streamlearn.model.model import Model
from streamlearn.worker.origin import Origin
from streamlearn.worker.recovery import Recovery

_TIME_LIMIT_S = 15.0


def check_state(cluster: Cluster, topics: dict[str, Topic], origin: Origin, report: CheckReport) -> Model | None:
    """Return the model that a shard would go on with, if any. Raises StateError for a shard that a worker refuses."""
    names = cluster.config.topics
    with closing(Reader(cluster)) as reader:
        if names.state not in topics:
            _check_never_ran(cluster, reader, topics, report)
        elif missing := [name for name in names.inputs if name not in topics]:
            if any(cluster.span(names.state, number).end for number in range(topics[names.state].partitions)):
                report.warn("state", f"there is stored state, which can't be checked until {missing[0]} exists")
        else:
            recovery = Recovery(cluster, reader, learns=False, origin=origin)
            if not cluster.group().members:
                recovery.warn = partial(report.warn, "state")
            sizes = (topics[name].partitions for name in (names.events, names.state))
            return _load_all(cluster, recovery, min(shard_count(cluster.config), *sizes), report)
    return None


def _check_never_ran(cluster: Cluster, reader: Reader, topics: dict[str, Topic], report: CheckReport) -> None:
    names = cluster.config.topics
    partitions = topics[names.events].partitions if topics.keys() >= set(names.inputs) else 0
    if partitions and any(reader.committed([Partition(names.events, number) for number in range(partitions)])):
        report.fail(
            "state",
            f"{cluster.config.name} has run before, but its state topic {names.state} is gone: install a checkpoint "
            "with `streamlearn restore CHECKPOINT --config FILE`, or choose another `name` for a new model",
        )
    else:
        report.ok("state", _none_yet(cluster))


def _none_yet(cluster: Cluster) -> str:
    return "none yet" if cluster.config.model.start_from else "none yet, so the worker will start a new model"


def _load_all(cluster: Cluster, loader: Recovery, count: int, report: CheckReport) -> Model | None:
    deadline_s = time.monotonic() + _TIME_LIMIT_S
    stored, model = 0, None
    for number in range(count):
        try:
            if time.monotonic() > deadline_s:
                raise Cancelled
            loaded = loader.load(number, lambda: time.monotonic() < deadline_s)
            stored, model = stored + (not loaded.is_new), loaded.state.model
        except Cancelled:
            report.warn("state", f"{_TIME_LIMIT_S:.0f} s were enough to check only {number} of {count} shards")
            return model
    if stored:
        report.ok("state", f"the stored model of {counted(stored, 'shard')} is whole, and fits the configuration")
    else:
        report.ok("state", _none_yet(cluster))
    return model
