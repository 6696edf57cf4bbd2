"""A worker's resident memory on a backlog. Events are those of the demo: four numbers and a category."""

import contextlib
import itertools
import os

import psutil

from benchmarks.bench import AUTO, open_bench, peak_mib
from benchmarks.measuring import note, spread
from streamlearn.commands.demo.synthetic import synthetic_events
from tests.support.servers import wait_until

CASES = {
    "default": {},
    "64-shards": {"model": AUTO | {"shards": 64}},
    "waiting": {"late_labels": {"enabled": True}},
}
# Kafka frees trimmed segments on a timer, which is five minutes by default.
PROMPT_TRIMMING = {"log.retention.check.interval.ms": 1000, "log.initial.task.delay.ms": 0}
PATIENCE_S = 1800


def demo_events(count, has_labels=True):
    records = itertools.chain.from_iterable(itertools.starmap(zip, synthetic_events()))
    for key, value in itertools.islice(records, count):
        yield key, value if has_labels else value[: value.rindex(b',"label"')] + b"}"


def with_empty_cache(deployment):
    return os.environ | {"NUMBA_CACHE_DIR": str(deployment.directory / f"{deployment.name}-numba")}


def compiling_peak_mib(worker):
    """Sampled until the worker joins its group. It includes the memory that child processes have to themselves."""
    process, sizes = psutil.Process(worker.process.pid), []

    def sample():
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_info().rss + sum(child.memory_full_info().uss for child in process.children()))
        return "joining group" in worker.output()

    worker.wait_until(sample, "the worker joining", PATIENCE_S)
    return max(sizes) / 2**20


def stopping_peak_mib(worker):
    """Stops the worker. Its peak then includes its last snapshot."""
    peaks = [peak_mib(worker)]

    def sample():
        peaks.append(peak_mib(worker))
        return not worker.running

    worker.process.terminate()
    wait_until(sample, "the worker to stop", PATIENCE_S)
    return max(filter(None, peaks))


def takeover(deployment, environment):
    """`serve` loads the state, and follows a second worker that takes over a model of 10,000 labels."""
    events, model = deployment.directory / "events.jsonl", deployment.directory / f"{deployment.name}.ckpt"
    events.write_bytes(b"\n".join(value for _, value in demo_events(10_000)))
    deployment.command("evaluate", events, "--save", model).check_returncode()
    server = deployment.start_serve(env=environment).wait_current()
    worker = deployment.start_worker(env=environment, model={"start_from": str(model)})
    worker.wait_for("generation", deployment.config.model.shards or 1)
    server.wait_current()
    pause_s = max(worker.series("restore_seconds"))
    return {"takeover_mib": peak_mib(worker), "takeover_s": pause_s, "serve_mib": peak_mib(server)}


def peaks_of(deployment, records):
    deployment.send(demo_events(records, has_labels=not deployment.config.late_labels.enabled))
    environment = with_empty_cache(deployment)
    worker = deployment.start_worker(env=environment)
    figures = {"compiling_mib": compiling_peak_mib(worker)}
    worker.wait_until(lambda: worker.metric("predictions_total") >= records, "the backlog", PATIENCE_S)
    figures["working_mib"] = stopping_peak_mib(worker)
    figures["checkpoint_mib"] = max(path.stat().st_size for path in worker.checkpoints()) / 2**20
    return figures | takeover(deployment, environment)


def memory(cases=CASES, records=1_000_000):
    """Peak memory while a worker compiles, catches up and replaces its model, and that of `serve`."""
    figures = {}
    with open_bench() as bench:
        for name, sections in cases.items():
            note(name)
            with bench.deployment(**sections) as deployment:
                figures[name] = peaks_of(deployment, records)
    return figures


def backlog(records=10_000_000, interval="5s"):
    """A worker's peak memory on a long backlog, and the state topic's size after each tenth of it.

    --interval is `checkpoint.interval`.
    """
    with open_bench(PROMPT_TRIMMING) as bench, bench.deployment(checkpoint={"interval": interval}) as deployment:
        deployment.send(demo_events(records))
        worker = deployment.start_worker(env=with_empty_cache(deployment))
        compiling_peak_mib(worker)
        segments, sizes_mib = bench.folder / "broker" / "data" / f"{deployment.topics.state}-0", []
        for tenth in range(1, 11):
            worker.wait_for("predictions_total", records * tenth // 10)
            sizes_mib.append(sum(path.stat().st_size for path in segments.glob("*.log")) / 2**20)
            note(f"{10 * tenth}%: the state topic has {sizes_mib[-1]:.0f} MiB")
        return {"peak_mib": peak_mib(worker), "state_topic_mib": spread(sizes_mib)}
