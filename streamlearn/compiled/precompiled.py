"""Machine code that was compiled when the image was built: one read-only file for each kernel and CPU level.

Numba's own cache can't hold it, because that must be writable and goes by the exact CPU and the source's mtime.
Loading it leaves Numba's target alone, so whatever else the process compiles is still for the CPU at hand.
"""

import contextlib
import functools
import pickle
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize, sigutils
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult

ROOT = Path(sys.prefix, "share", "streamlearn", "compiled")
_V2 = frozenset({"cmov", "crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
# For each architecture, from the lowest level up: LLVM's name for it, and the features that its code may use.
_LEVELS: dict[str, dict[str, frozenset[str]]] = {
    "x86_64": {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4},
    "aarch64": {"generic": frozenset()},
}


def all_levels() -> dict[str, frozenset[str]]:
    """Those of this machine's architecture, from the lowest up."""
    return _LEVELS.get(platform.machine(), {})


def best_level() -> str | None:
    """The highest level that the CPU and the system support. None if the user has chosen a target that is no level."""
    present = {feature[1:] for feature in get_host_cpu_features().split(",") if feature.startswith("+")}
    supported = [level for level, features in all_levels().items() if features <= present]
    if numba.config.CPU_NAME:
        supported = [level for level in supported if level == numba.config.CPU_NAME]
    elif numba.config.CPU_FEATURES is not None:
        return None
    return supported[-1] if supported and not numba.config.CPU_FEATURES else None


@functools.cache
def folder_for(digest: str) -> Path | None:
    """Where the code of this source is for this CPU, if there is any."""
    level = best_level() if (ROOT / digest).is_dir() else None
    return ROOT / digest / level if level else None


def save(dispatcher: Any, file: Path) -> None:
    """Write every signature of a kernel that this process has compiled itself."""
    file.write_bytes(serialize.dumps({types: result._reduce() for types, result in dispatcher.overloads.items()}))


def load_first_from(file: Path, dispatcher: Any) -> None:
    """Make a kernel look in `file` before it looks in its cache."""
    dispatcher._cache.load_overload = functools.partial(_load, file, dispatcher._cache.load_overload)


def _load(file: Path, from_cache: Callable[[Any, Any], Any], signature: Any, context: Any) -> Any:
    context.refresh()
    # The file or the signature may be missing, and a damaged file can raise anything while it is read.
    with contextlib.suppress(Exception):
        types, _ = sigutils.normalize_signature(signature)
        return CompileResult._rebuild(context, *pickle.loads(file.read_bytes())[tuple(types)])
    return from_cache(signature, context)
