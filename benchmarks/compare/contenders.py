"""Who takes part, and how each is started as a process of its own."""

import contextlib
import functools
import hashlib
import json
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.harness import Watch, command_of, note
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.fetching import CONSUMER_DEFAULTS
from streamlearn.kafka.topics import DEFAULT_MESSAGE_BYTES
from streamlearn.kafka.transactions import TransactionalProducer
from streamlearn.worker.commit import COMMIT_INTERVAL_S
from tests.support.servers import Server, cache_dir

HERE = Path(__file__).resolve().parent
PEER_PINS = HERE / "peers.txt"
# The bare loop is slower with more.
BARE_BATCH_RECORDS = 2048
# The paper's settings for cod-rna, whose features are already scaled.
PAPER = {"loss": "logistic", "gamma": 1.0, "lam": 3.36e-5, "budget": 100, "merge": 20, "frequencies": 200}


class Contender(NamedTuple):
    title: str
    # The worker's configuration, or else the model in Quix, or else neither for the bare loop.
    sections: dict | None = None
    peer_model: str | None = None
    command: tuple[str, ...] = command_of()
    # The fields that the model in Quix takes for ids.
    categorical: tuple[str, ...] = ()


CONTENDERS = {
    "bare": Contender("Bare loop, no decoding"),
    "logistic": Contender("Quix + River logistic regression", peer_model="logistic"),
    "forest": Contender("Quix + River adaptive random forest", peer_model="forest"),
    "dualsgd": Contender(
        "streamlearn dualsgd",
        {"model": {"task": "binary", "learner": "dualsgd", **PAPER}, "features": {"scale": "none"}},
    ),
    "auto": Contender("streamlearn auto", {"model": {"task": "binary", "learner": "auto"}}),
}


def with_earlier_builds(names, python):
    """The names, with each of streamlearn's followed by that of the same learner as `python` has it."""
    for name in names:
        yield name
        if (own := CONTENDERS[name]).sections:
            CONTENDERS[f"{name} before"] = own._replace(title=f"{own.title}, before", command=command_of(python))
            yield f"{name} before"


@functools.cache
def peers_python():
    """The interpreter of the peers' environment, which is made once in the user's cache folder."""
    digest = hashlib.sha256(PEER_PINS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = cache_dir() / f"peers-{digest}"
    python, finished = folder / "bin" / "python", folder / "finished"
    if not finished.exists():
        note(f"Installing the peers into {folder}")
        venv.create(folder, clear=True, symlinks=True)
        install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "-r", PEER_PINS]
        subprocess.run(install, check=True, stdout=sys.stderr)
        finished.touch()
    return python


def peer_versions():
    pins = dict(line.split("==") for line in PEER_PINS.read_text().splitlines() if "==" in line)
    return f"Quix Streams {pins['quixstreams']} on confluent-kafka {pins['confluent-kafka']}, River {pins['river']}."


def worker_tuning(config):
    """The worker's own client properties and pace, for all to use. Asking the worker keeps them the same."""
    cluster = Cluster(config)
    with mock.patch.object(cluster.clients, "make") as make:
        TransactionalProducer(cluster, DEFAULT_MESSAGE_BYTES)
    _, producer, _ = make.call_args.args
    return {
        "consumer": CONSUMER_DEFAULTS,
        "producer": producer,
        "commit_interval_s": COMMIT_INTERVAL_S,
        "batch_records": BARE_BATCH_RECORDS,
    }


@contextlib.contextmanager
def running(bench, contender, events=None, predictions=None, **watching):
    """Runs a contender, or the one of this name, with a new group and model, on the topic `events` or an empty one.

    Gives its Deployment and its Watch.
    """
    contender = CONTENDERS[contender] if isinstance(contender, str) else contender
    topics = {key: name for key, name in (("events", events), ("predictions", predictions)) if name}
    with bench.deployment(topics=topics, **contender.sections or {}) as deployment:
        if contender.sections:
            deployment.start_worker(contender.command)
        else:
            log = bench.folder / f"{deployment.name}.log"
            deployment.workers.append(Server(_command(contender, deployment), log, cwd=bench.folder))
        with Watch(deployment, deployment.workers[0], **watching) as watch:
            yield deployment, watch


def _command(contender, deployment):
    job = worker_tuning(deployment.config) | {
        "address": deployment.address,
        "group": deployment.name,
        "events": deployment.topics.events,
        "predictions": deployment.topics.predictions,
        "model": contender.peer_model,
        "categorical": contender.categorical,
    }
    if contender.peer_model:
        return [peers_python(), HERE / "quix.py", json.dumps(job)]
    return [sys.executable, HERE / "bare_loop.py", json.dumps(job)]
