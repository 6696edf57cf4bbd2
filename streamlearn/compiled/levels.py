"""The CPU levels that code is compiled for ahead of time, and which of them a process may run."""

import platform

import numba
from numba.core.codegen import get_host_cpu_features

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
