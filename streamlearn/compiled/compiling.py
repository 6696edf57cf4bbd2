"""How functions are compiled, and when what was compiled is reused.

Nothing here turns on `fastmath`: sums run in the order written, and NaN and infinity keep their meaning.
"""

import ast
import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_may_compile = ContextVar("may_compile", default=True)


class NotCached(Exception):
    """A function would have to be compiled, and could be cached."""


@contextlib.contextmanager
def only_from_cache() -> Iterator[None]:
    """Raise NotCached in place of compiling what another process could."""
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


def kernel(function: F) -> F:
    """Compile a function on first use, and cache it on disk if a folder is writable.

    It can't allocate, and so pays for no reference counts.
    """
    return _cached(function, njit(function, nogil=True, error_model="numpy", _nrt=False))


def inlined(function: F) -> F:
    """Make a helper part of the compiled functions that call it. It can't allocate or return an array."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`. The definition's first parameter is Numba's own, and callers leave it out."""
    function: Callable[..., Any] = intrinsic(definition)
    return function


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each data file says what it holds.

    Numba writes the index first and reuses the data's name, so an interrupted write would pass old code off as new.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        return stored[1] if stored and stored[0] == (self._version, self._source_stamp, key) else None


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, made stale by an edit to any imported file, and never a reason to fail.

    Numba looks at the function's own file alone, so an upgrade that changed only a callee would go
    on running the old code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = _source_digest(function.__module__, function.__code__.co_filename)
        self._cache_file = _CacheFiles(self._cache_path, self._impl.filename_base, digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            loaded = super().load_overload(signature, context)
        except Exception:  # A damaged file can raise anything while it is read.
            loaded = None
            with contextlib.suppress(OSError):
                self.flush()
        if loaded is None and not _may_compile.get():
            raise NotCached
        return loaded

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def _cached(function: F, dispatcher: Any) -> F:
    # Numba raises RuntimeError when it finds no folder that it may write to.
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


@functools.cache
def _source_digest(module: str, filename: str) -> str:
    """Digest a module's source and that of all it imports from its own package, directly or not."""
    path = Path(filename)
    root = path.parents[module.count(".") + (path.name == "__init__.py")]
    seen, waiting = {path}, [path]
    while waiting:
        found = _imported_files(waiting.pop(), root, module.partition(".")[0]) - seen
        seen |= found
        waiting += found
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(seen))).hexdigest()


@functools.cache
def _imported_files(path: Path, root: Path, package: str) -> frozenset[Path]:
    names = []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    stems = [root.joinpath(*name.split(".")) for name in names if name.partition(".")[0] == package]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return frozenset(file for file in files if file.is_file())
