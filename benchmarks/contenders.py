"""Who reads the events: a worker, the bare loop or a peer. Each run is a new process with a new model."""

import contextlib
import functools
import hashlib
import json
import math
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.bench import AUTO, Watch
from benchmarks.measuring import note
from benchmarks.step import PAPER
from benchmarks.streams import CHECKOUT
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.fetching import CONSUMER_DEFAULTS
from streamlearn.kafka.topics import DEFAULT_MESSAGE_BYTES
from streamlearn.kafka.transactions import TransactionalProducer
from streamlearn.worker.commit import COMMIT_INTERVAL_S
from tests.support.history import tree_at
from tests.support.servers import Server, cache_dir

PEERS = Path(__file__).resolve().parent / "peers"


class Worker(NamedTuple):
    """`streamlearn run` with these sections of the configuration, from the package in the folder `tree`."""

    sections: dict
    tree: Path = CHECKOUT

    def start(self, deployment):
        # Without -P, the package in the working directory would come first.
        command = (sys.executable, "-P", "-m", "streamlearn")
        return deployment.start_worker(command, os.environ | {"PYTHONPATH": str(self.tree)})


class Peer(NamedTuple):
    """Quix Streams with one of the models in `peers/quix.py`, or the bare loop if it has none."""

    model: str | None = None
    categorical: tuple[str, ...] = ()
    sections = {}  # noqa: RUF012

    def start(self, deployment):
        job = worker_tuning(deployment.config) | {
            "address": deployment.address,
            "group": deployment.name,
            "events": deployment.topics.events,
            "predictions": deployment.topics.predictions,
            "model": self.model,
            "categorical": self.categorical,
        }
        program = [peers_python(), PEERS / "quix.py"] if self.model else [sys.executable, PEERS / "bare_loop.py"]
        log = deployment.directory / f"{deployment.name}.log"
        deployment.workers.append(Server([*program, json.dumps(job)], log, cwd=deployment.directory))
        return deployment.workers[-1]


BARE_LOOP = Peer()
AUTO_WORKER = Worker({"model": AUTO})
# For cod-rna, whose features are already scaled.
PAPER_WORKER = Worker(
    {"model": {"task": "binary", "learner": "dualsgd", "loss": "logistic", **PAPER}, "features": {"scale": "none"}}
)


@functools.cache
def peers_python():
    """The interpreter of the peers' environment, which is made once in the user's cache folder."""
    pins = PEERS / "pins.txt"
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = cache_dir() / f"peers-{digest}"
    python, finished = folder / "bin" / "python", folder / "finished"
    if not finished.exists():
        note(f"Installing the peers into {folder}")
        venv.create(folder, clear=True, symlinks=True)
        install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "-r", pins]
        subprocess.run(install, check=True, stdout=sys.stderr)
        finished.touch()
    return python


def tree_of(commit):
    """A folder with that commit's package, in the user's cache folder. Ends the program if there is no such commit."""
    try:
        return tree_at(commit, cache_dir() / "trees")
    except subprocess.CalledProcessError:
        sys.exit(f"git has no commit {commit!r} with the package in it")


def worker_tuning(config):
    """The worker's own client properties and pace, for all to use. Asking the worker keeps them the same."""
    cluster = Cluster(config)
    with mock.patch.object(cluster.clients, "make") as make:
        TransactionalProducer(cluster, DEFAULT_MESSAGE_BYTES)
    _, producer, _ = make.call_args.args
    return {"consumer": CONSUMER_DEFAULTS, "producer": producer, "commit_interval_s": COMMIT_INTERVAL_S}


@contextlib.contextmanager
def running(bench, contender, **topics):
    """Gives the contender's Deployment and Watch. `topics` are those that it shares with another deployment."""
    with (
        bench.deployment(topics=topics, **contender.sections) as deployment,
        Watch(deployment, contender.start(deployment)) as watch,
    ):
        yield deployment, watch


def catch_up(bench, contender, backlog, seconds=math.inf, **topics):
    """The contender's records a second, CPU time for a record and peak memory, on so many waiting records."""
    with running(bench, contender, **topics) as (deployment, watch):
        figures = watch.throughput(backlog, seconds)
        process = deployment.workers[0]
        # Refusing a record is quicker than learning it.
        if (
            isinstance(contender, Worker)
            and process.metric("dead_letters_total") > process.metric("learned_total") / 50
        ):
            raise RuntimeError(f"records were refused:\n{process.output()[-2000:]}")
        return figures
