"""How soon a new pod predicts and a first `evaluate` ends, and what a worker costs while nothing arrives."""

import compileall
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from benchmarks.bench import Watch, cpu_s, open_bench
from benchmarks.contenders import tree_of
from benchmarks.measuring import in_turns, note, ratio, seconds_of, spreads
from benchmarks.offline import run_command
from benchmarks.streams import CHECKOUT, encoded, mixed_rows, number_events, write_csv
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
# The columns of the mixed rows that each leaves out.
FIRST_FILES = {"numbers": ("customer", "shop", "ordered", "note"), "ids": ("ordered", "note")}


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


def cold_evaluate(file, tree):
    with tempfile.TemporaryDirectory() as cache:
        seconds = seconds_of(partial(run_command, "evaluate", file, tree=tree, NUMBA_CACHE_DIR=cache))
        if not any(Path(cache).rglob("*.nbi")):
            note(f"The package in {tree} cached nothing: it compiled nothing, or found code that was compiled before")
    return {"seconds": seconds}


def first_evaluate(against="7bb5a89", cases=FIRST_FILES, rows=3000, rounds=1):
    """The seconds of a first `evaluate` of a small CSV file, with an empty Numba cache, against another commit's.

    The file has six numbers, and in `ids` two string ids too. Both trees use the packages that are installed here, and
    have their bytecode, as after an install. No round warms up. A ratio is this tree's figure over the commit's.
    """
    trees = {"this": CHECKOUT, "against": tree_of(against)}
    for tree in trees.values():
        compileall.compile_dir(tree / "streamlearn", quiet=2)
    features, targets = mixed_rows(rows)
    labelled = [row | {"label": int(target > 1)} for row, target in zip(features, targets, strict=True)]
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, left_out in cases.items():
            file = Path(folder, f"{name}.csv")
            write_csv(file, [{key: row[key] for key in row if key not in left_out} for row in labelled])
            runs = in_turns(partial(cold_evaluate, file), trees, rounds, warm_up=False)
            figures[name] = spreads(runs) | {"ratio": ratio(runs, "seconds", "this", "against")}
    return figures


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
