"""The image's build compiles every kernel, also for CPUs that the builder can't stand in for."""

import json
import os
import platform
import re
import subprocess
import sys

import pytest

KERNEL = """
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.vector import fma, load, store

@kernel
def square(values):
    store(values, 0, fma(load(values, 0), load(values, 0), 1.0))
"""
ASSEMBLY = """
from numba import float32
from streamlearn.compiled.compiling import KERNELS
from streamlearn.worker.precompile import compile_signatures

compile_signatures({"planted.square": [(float32[::1],)]})
print(*KERNELS["planted.square"].inspect_asm().values())
"""


def python(*arguments, **options):
    child = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert child.returncode == 0, child.stderr
    return child.stdout


@pytest.mark.slow
def test_the_builds_workload_calls_every_kernel_with_every_signature(pytestconfig):
    """It uses the other tests' cache. The signatures to match are the warm-up's and the bounds test's."""
    report = json.loads(python("-m", "tests.worker.workload_run", cwd=pytestconfig.rootpath))
    assert report["signatures"]
    advice = "a pod would compile these: make streamlearn/worker/workload.py call them"
    assert report["never called"] == [], advice
    assert report["called with other types"] == [], advice
    assert report["called on import"] == [], "the build imports these under targets that it can't run"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86-64's levels")
@pytest.mark.parametrize(("level", "registers"), [("x86-64-v3", ["ymm", "ymm"]), ("x86-64-v4", ["zmm"])])
def test_a_signature_is_compiled_to_a_levels_widest_registers(tmp_path, level, registers):
    (tmp_path / "planted.py").write_text(KERNEL)
    target = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    assembly = python("-c", ASSEMBLY, cwd=tmp_path, env=os.environ | target)
    kernel = assembly.partition(".Lfunc_end0")[0]
    assert re.findall(r"vfmadd\w+ps\s.*%(.mm)", kernel) == registers
