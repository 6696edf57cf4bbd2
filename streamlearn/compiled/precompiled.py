"""Machine code that was compiled when the image was built: one read-only file for each kernel and CPU level.

Numba's own cache can't hold it, because that must be writable and goes by the exact CPU and the source's mtime.
Loading it leaves Numba's target alone, so whatever else the process compiles is still for the CPU at hand.
"""

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import serialize, sigutils
from numba.core.compiler import CompileResult

from streamlearn.compiled.levels import best_level

ROOT = Path(sys.prefix, "share", "streamlearn", "compiled")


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
