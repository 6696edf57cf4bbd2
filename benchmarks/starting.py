"""How soon a new pod predicts, and what a worker costs while nothing arrives."""

import sys
import tempfile
import time
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from benchmarks.bench import Watch, cpu_s, open_bench
from benchmarks.measuring import in_turns, note, ratio, spreads
from benchmarks.streams import encoded, number_events
from streamlearn.compiled.precompiled import all_levels
from tests.support.chart import Mount
from tests.support.image import CACHE, PRECOMPILED, build_image, in_container
from tests.support.servers import Server
from tests.support.shop import shop_events

POD_CPU = "broadwell" if get_host_cpu_name() == "haswell" else "haswell"
SITECUSTOMIZE = """
from llvmlite import binding

real = binding.get_host_cpu_features()
features = type(real)({{name: present and name in {features} for name, present in real.items()}})
binding.get_host_cpu_name = lambda: {name!r}
binding.get_host_cpu_features = lambda: type(real)(features)
"""
IDLE_RECORDS = 5000
SETTLE_S = 2


def new_folder(bench):
    return Path(tempfile.mkdtemp(dir=bench.folder))


def start_pod(bench, image, warm_cache=None):
    """A pod that is given a cache has the image's precompiled code hidden under an empty folder."""
    settings = new_folder(bench)
    features = {"64bit", "cx8", "fxsr", "mmx", "sse", "sse2", *all_levels()["x86-64-v3"]}
    (settings / "sitecustomize.py").write_text(SITECUSTOMIZE.format(name=POD_CPU, features=sorted(features)))
    mounts = {
        "/etc/streamlearn": Mount(settings, True),
        "/var/lib/streamlearn": Mount(new_folder(bench), False),
        CACHE: Mount(warm_cache or new_folder(bench), False),
    }
    if warm_cache:
        mounts[PRECOMPILED] = Mount(new_folder(bench), True)
    with bench.deployment() as deployment:
        deployment.send(shop_events("binary", 100))
        config = deployment.write_config(checkpoint={"dir": "checkpoints"}, metrics={"host": "127.0.0.1"})
        config.rename(settings / "config.yaml")
        arguments = [*image.config["Entrypoint"], *image.config["Cmd"]]
        command = in_container(image, arguments, mounts, {"PYTHONPATH": "/etc/streamlearn"})
        launched_s = time.monotonic()
        with Server(command, settings / "log") as pod, Watch(deployment, pod) as watch:
            return {"seconds": watch.wait_for(1).seen_s - launched_s}


def first_start(rounds=5):
    """From a new pod's launch to its first committed prediction, against a start with a filled Numba cache.

    It builds the image as `make image-test` does, and needs the same tools, root, and an x86-64 CPU with AVX2. LLVM
    is made to report another CPU to the pods, and that report is all that Numba and streamlearn know of one.
    """
    with tempfile.TemporaryDirectory() as store:
        note("Building the image")
        image = build_image(Path(store))
        with open_bench() as bench:
            # The broker's first transaction creates its internal topics, which no start should be charged for.
            start_pod(bench, image)
            warm_cache = new_folder(bench)
            compiling = start_pod(bench, image, warm_cache)
            # Numba's index names the CPU that it compiled for.
            if not all(POD_CPU.encode() in index.read_bytes() for index in warm_cache.rglob("*.nbi")):
                sys.exit(f"the pod didn't take its CPU for a {POD_CPU}")
            runs = in_turns(lambda cache: start_pod(bench, image, cache), {"new": None, "warm": warm_cache}, rounds)
    return spreads(runs) | {"new_over_warm": ratio(runs, "seconds", "new", "warm"), "compiling": compiling}


def idle(seconds=10.0):
    """The share of a core that an idle worker uses, by its shards. It has learned some records first."""
    figures, values = {}, encoded(number_events())
    with open_bench() as bench:
        for shards in (1, 64):
            with bench.backlog(values, IDLE_RECORDS, model={"task": "binary", "shards": shards}) as deployment:
                worker = deployment.start_worker().wait_for("predictions_total", IDLE_RECORDS)
                time.sleep(SETTLE_S)
                before_s = cpu_s(worker)
                time.sleep(seconds)
                figures[shards] = (cpu_s(worker) - before_s) / seconds
                worker.wait_ready()
    return figures
