"""Builds the image and runs the chart's pod from it. `make image-test` runs this; `make test` does not."""

import os
import platform
import re
import shutil

import pytest
from llvmlite.binding import get_host_cpu_name

from streamlearn.compiled.precompiled import all_levels
from tests.support.chart import Mount, RefusedError, run
from tests.support.image import CACHE, PRECOMPILED, build_image, in_container
from tests.support.pod import exercise_pod, rendered_pod
from tests.support.servers import Server, program

# Prints how many compiler passes it took to run every configuration.
WORKLOAD = """
from numba.core import event
from streamlearn.worker.workload import run_workload
with event.install_recorder("numba:run_pass") as passes:
    run_workload()
print(len(passes.buffer))
"""
# Writes out the machine code of every level, as object files.
EXTRACT = f"""
import pathlib, pickle
for file in pathlib.Path("{PRECOMPILED}").glob("*/*/*"):
    for at, ((_, _, (code, _)), *_) in enumerate(pickle.loads(file.read_bytes()).values()):
        pathlib.Path("{CACHE}", f"{{file.parent.name}}-{{file.name}}-{{at}}.o").write_bytes(code)
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """With other mtimes than it was built with, as after a reproducible build."""
    store = tmp_path_factory.mktemp("images")
    built = build_image(store)
    for file in (built.root / "opt").rglob("*"):
        os.utime(file, (1, 1), follow_symlinks=False)
    yield built
    shutil.rmtree(store)


def python_in(image, program, cache, variables=None):
    return run(*in_container(image, ["python", "-c", program], {CACHE: Mount(cache, False)}, variables))


def compiled_into(cache):
    return list(cache.rglob("*.nbc"))


def test_the_container_is_not_root_and_cannot_write_to_its_root(image):
    assert run(*in_container(image, ["id", "-u"])) == "10001\n"
    with pytest.raises(RefusedError, match="Read-only file system"):
        run(*in_container(image, ["touch", "/tmp/file"]))


def test_the_image_holds_no_source_tree_and_no_installer(image):
    assert not (image.root / "source").exists()
    assert not list(image.root.glob("opt/streamlearn/bin/pip*"))


def test_the_charts_pod_works_from_the_image(image, broker, tmp_path):
    pod = rendered_pod(broker, tmp_path / "volumes")
    assert image.config["User"] == "{runAsUser}:{runAsGroup}".format(**pod.spec["securityContext"])
    assert image.config["Cmd"] == pod.container["args"]
    command = [*image.config["Entrypoint"], *pod.container["args"]]
    with Server(in_container(image, command, pod.mounts, pod.environment), tmp_path / "log") as worker:
        exercise_pod(pod, worker, broker)
    assert compiled_into(pod.mounts[pod.environment["NUMBA_CACHE_DIR"]].folder) == []


@pytest.mark.parametrize("variables", [{}, {"NUMBA_CPU_NAME": next(iter(all_levels()))}], ids=["best", "lowest"])
def test_no_configuration_compiles_anything(image, tmp_path, variables):
    assert python_in(image, WORKLOAD, tmp_path, variables) == "0\n"
    assert compiled_into(tmp_path) == []


def test_nothing_is_compiled_without_a_writable_cache_either(image):
    assert run(*in_container(image, ["python", "-c", WORKLOAD])) == "0\n"


def test_a_target_that_is_no_level_is_compiled_into_the_cache(image, tmp_path):
    program = "from streamlearn.compiled.hashing import hash_texts; hash_texts(['a'])"
    python_in(image, program, tmp_path, {"NUMBA_CPU_NAME": get_host_cpu_name()})
    assert len(compiled_into(tmp_path)) == 1


def test_python_finds_its_bytecode_valid(image):
    command = ["sh", "-c", "python -v -c 'import streamlearn.worker.start' 2>&1"]
    lines = [line for line in run(*in_container(image, command)).splitlines() if "/opt/streamlearn/" in line]
    loaded = [line for line in lines if line.startswith("# code object from")]
    assert loaded
    assert [line for line in loaded if not line.endswith(".pyc'")] == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86-64's levels")
def test_each_level_has_its_widest_registers_and_no_wider(image, tmp_path):
    python_in(image, EXTRACT, tmp_path)
    objdump, found = program("objdump", "binutils"), {}
    for level in all_levels():
        learner = run(objdump, "--disassemble", *tmp_path.glob(f"{level}-*.run_dual-*.o"))
        everything = run(objdump, "--disassemble", *tmp_path.glob(f"{level}-*.o"))
        found[level] = set(re.findall(r"vfmadd\w+ps .*%([yz]mm)", learner)), set(re.findall("%(.mm)", everything))
    assert found["x86-64-v2"] == (set(), {"xmm"})
    assert found["x86-64-v3"] == ({"ymm"}, {"xmm", "ymm"})
    assert "zmm" in found["x86-64-v4"][0]
