"""A worker's peak resident memory on real Kafka, as it catches up on a backlog. Linux only.

    python -m benchmarks.memory [--events N] [CASE...]

Every worker starts with an empty Numba cache, as a new pod does, and the peak includes its last snapshot.
While it compiles, the memory that its child processes have to themselves is added.
Then `serve` loads that state, and follows a second worker that takes over a model of 10,000 labels.
Events are those of the demo's stream: four numbers and a category.
"""

import argparse
import contextlib
import itertools
import os
import re
import tempfile
from pathlib import Path

import psutil

from streamlearn.codecs.messages import Messages
from streamlearn.commands.demo.synthetic import synthetic_events
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint
from streamlearn.worker.pipeline import Pipeline
from tests.support.broker import Broker
from tests.support.deployment import Deployment
from tests.support.servers import wait_until

CASES = {
    "default": {},
    "64-partitions": {"model": {"task": "binary", "shards": 64}},
    "waiting": {"late_labels": {"enabled": True}},
}


def events(count, labelled):
    records = itertools.chain.from_iterable(itertools.starmap(zip, synthetic_events()))
    for key, value in itertools.islice(records, count):
        yield key, value if labelled else value[: value.rindex(b',"label"')] + b"}"


def peak_mib(worker):
    """None once the process has ended."""
    with contextlib.suppress(OSError):
        if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text()):
            return int(peak[1]) / 1024
    return None


def compiling_peak_mib(worker):
    """Sampled until the worker is ready."""
    process, sizes = psutil.Process(worker.process.pid), []

    def sample():
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_info().rss + sum(child.memory_full_info().uss for child in process.children()))
        return "joining group" in worker.output()

    worker.wait_until(sample, "the worker joining", timeout_s=300)
    return max(sizes) / 2**20


def measure(broker, folder, case, count):
    with Deployment(broker.address, folder, **{"model": {"task": "binary"}} | CASES[case]) as deployment:
        deployment.send(events(count, labelled=case != "waiting"))
        environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{case}"}
        worker = deployment.start_worker(env=environment)
        compiling_mib = compiling_peak_mib(worker)
        worker.wait_until(lambda: worker.metric("predictions_total") >= count, "the backlog", timeout_s=1800)
        peaks = [peak_mib(worker)]
        worker.process.terminate()
        wait_until(lambda: peaks.append(peak_mib(worker)) or not worker.running, "the stop", timeout_s=300)
        checkpoint_mib = max(path.stat().st_size for path in worker.checkpoints()) / 2**20
        peaks_text = f"peak {compiling_mib:.0f} MiB compiling and {max(filter(None, peaks)):.0f} MiB at work"
        print(f"{case}: {peaks_text}, largest checkpoint {checkpoint_mib:.2f} MiB", flush=True)
        measure_takeover(deployment, Path(folder, f"{case}.ckpt"), environment)


def measure_takeover(deployment, path, environment):
    pipeline = Pipeline(Shard(deployment.config.shard_settings))
    pipeline.process(Messages.of_events(*zip(*events(10_000, labelled=True), strict=True)))
    path.write_bytes(b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard))))
    server = deployment.start_serve(env=environment).wait_current()
    worker = deployment.start_worker(env=environment, model={"start_from": str(path)})
    worker.wait_for("generation", deployment.config.model.shards or 1)
    server.wait_current()
    print(
        f"  a takeover: {max(worker.series('restore_seconds')):.1f} s for a shard, with a peak of "
        f"{peak_mib(worker):.0f} MiB; serve: peak {peak_mib(server):.0f} MiB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--events", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "broker")) as broker:
        for case in arguments.cases or CASES:
            measure(broker, folder, case, arguments.events)


if __name__ == "__main__":
    main()
