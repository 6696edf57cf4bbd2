"""From a new pod's launch to its first committed prediction, against a warm start. Linux on x86-64, as root.

    python -m benchmarks.first_start

It builds the image as `make image-test` does, and needs the same tools. Every start is from that image, on a
read-only root, with new topics in which events already wait. To start without the precompiled code, an empty folder
is mounted over it. The warm start then has the cache that the start before it filled.

One machine has one CPU, so the pods are told that they have another: a `sitecustomize` module makes LLVM report an
Intel Haswell, with none of this CPU's later features. That report is all that Numba and streamlearn know of a CPU.
The instructions still run on the real one, which needs AVX2.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from benchmarks.harness import Watch, add_broker_option, hardware, note, open_bench, print_table, spread
from streamlearn.compiled.levels import all_levels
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
NEW, WARM, COMPILING = "A new pod", "A warm start", "A new pod without the precompiled code"


def new_folder(bench):
    return Path(tempfile.mkdtemp(dir=bench.folder))


def first_prediction_s(bench, image, cache, *, precompiled):
    """A transaction holds the predictions and the group's offsets, so it is the offsets that are watched."""
    settings = new_folder(bench)
    features = {"64bit", "cx8", "fxsr", "mmx", "sse", "sse2", *all_levels()["x86-64-v3"]}
    (settings / "sitecustomize.py").write_text(SITECUSTOMIZE.format(name=POD_CPU, features=sorted(features)))
    mounts = {
        "/etc/streamlearn": Mount(settings, True),
        "/var/lib/streamlearn": Mount(new_folder(bench), False),
        CACHE: Mount(cache, False),
    }
    if not precompiled:
        mounts[PRECOMPILED] = Mount(new_folder(bench), True)
    with bench.deployment(model={"task": "binary"}) as deployment:
        deployment.send(shop_events("binary", 100))
        config = deployment.write_config(checkpoint={"dir": "checkpoints"}, metrics={"host": "127.0.0.1"})
        config.rename(settings / "config.yaml")
        arguments = [*image.config["Entrypoint"], *image.config["Cmd"]]
        command = in_container(image, arguments, mounts, {"PYTHONPATH": "/etc/streamlearn"})
        launched_s = time.monotonic()
        with Server(command, settings / "log") as pod, Watch(deployment, pod) as watch:
            taken_s = watch.wait_for(1).seen_s - launched_s
            deployment.predictions(1)
            pod.stop()
    return taken_s


def compiled(cache):
    return len(list(cache.rglob("*.nbc")))


def measure(bench, image, rounds):
    """The seconds of each start, and how many functions it compiled, by the kind of start."""
    starts, warm_cache = {NEW: [], WARM: [], COMPILING: []}, new_folder(bench)

    def start(kind, cache):
        before = compiled(cache)
        seconds = first_prediction_s(bench, image, cache, precompiled=kind == NEW)
        starts[kind].append((seconds, compiled(cache) - before))
        note(f"{kind}: {seconds:.2f} s")

    # The broker's first transaction creates its internal topics, which no start should be charged for.
    first_prediction_s(bench, image, new_folder(bench), precompiled=True)
    start(COMPILING, warm_cache)
    # Numba's index names the CPU that it compiled for.
    if not all(POD_CPU.encode() in index.read_bytes() for index in warm_cache.rglob("*.nbi")):
        sys.exit(f"the pod didn't take its CPU for a {POD_CPU}")
    for _ in range(rounds):
        start(NEW, new_folder(bench))
        start(WARM, warm_cache)
    return starts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="how many new pods and warm starts to time")
    add_broker_option(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        note("Building the image")
        started_s = time.monotonic()
        image = build_image(Path(store))
        build_s = time.monotonic() - started_s
        with open_bench(arguments.broker) as bench:
            starts = measure(bench, image, arguments.rounds)
    warm_s, rows = statistics.median(seconds for seconds, _ in starts[WARM]), []
    for kind, own in starts.items():
        seconds, counts = zip(*own, strict=True)
        rows.append((kind, spread(seconds, ".2f"), f"{statistics.median(seconds) / warm_s:.2f}", max(counts)))
    print(hardware(), bench.description)
    print(f"The image took {build_s:.0f} s to build, on a {get_host_cpu_name()}. The pods saw a {POD_CPU}.")
    header = ("Start", "Seconds", "Times a warm start", "Functions compiled")
    print_table("From launch to the first committed prediction, with `auto`:", header, rows)


if __name__ == "__main__":
    main()
