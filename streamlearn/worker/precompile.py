"""`python -m streamlearn.worker.precompile` compiles every kernel for each CPU level. The Dockerfile runs it.

Numba has one target in a process, so each level has a process of its own. Only the lowest level's code is run, to
find the kernels' signatures. The others are compiled from those, so the machine needn't support them.
"""

import gc
import importlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from streamlearn.compiled import precompiled
from streamlearn.compiled.compiling import KERNELS, source_digest
from streamlearn.compiled.precompiled import all_levels
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS
from streamlearn.worker.workload import run_workload

# The types of each call's arguments, by the kernel's full name.
Signatures = dict[str, list[tuple[Any, ...]]]


def precompile() -> None:
    """Replaces whatever was precompiled. Raises CalledProcessError."""
    shutil.rmtree(precompiled.ROOT, ignore_errors=True)
    levels = list(all_levels())
    with tempfile.TemporaryDirectory() as scratch:

        def compile_for(level: str) -> None:
            target = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": f"{scratch}/{level}"}
            command = [sys.executable, "-P", "-m", __spec__.name, level, f"{scratch}/signatures"]
            subprocess.run(command, env=os.environ | target, check=True)

        with ThreadPoolExecutor() as pool:
            for stage in (levels[:1], levels[1:]):
                list(pool.map(compile_for, stage))


def compile_signatures(signatures: Signatures) -> None:
    """Calls no kernel."""
    for name, calls in signatures.items():
        importlib.import_module(name.rpartition(".")[0])
        for types in calls:
            KERNELS[name].compile(types)


def _compile_level(level: str, signatures: Path) -> None:
    if signatures.exists():
        compile_signatures(pickle.loads(signatures.read_bytes()))
    else:
        run_workload()
        signatures.write_bytes(pickle.dumps({name: kernel.signatures for name, kernel in KERNELS.items()}))
    folder = precompiled.ROOT / source_digest() / level
    folder.mkdir(parents=True)
    for name, kernel in KERNELS.items():
        precompiled.save(kernel, folder / name)
    print(f"compiled {len(KERNELS)} kernels for {level}", flush=True)


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if sys.argv[1:]:
        _compile_level(sys.argv[1], Path(sys.argv[2]))
    else:
        precompile()
