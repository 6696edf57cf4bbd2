"""When compiled code is reused, and that the cache is never a reason to fail."""

import importlib
import sys

import numba
import pytest

from streamlearn.compiled.compiling import NotCached, only_from_cache


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A compiled function whose callee takes a constant from a third file."""
    folder = tmp_path / "cached_package"
    folder.mkdir()
    (folder / "__init__.py").touch()
    (folder / "constant.py").write_text("VALUE = 1\n")
    header = "from streamlearn.compiled.compiling import inlined, kernel\nfrom cached_package"
    (folder / "callee.py").write_text(f"{header}.constant import VALUE\n@inlined\ndef value(): return VALUE\n")
    (folder / "caller.py").write_text(f"{header} import callee\n@kernel\ndef call(): return callee.value()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return folder


def start_afresh():
    """Import the package as a new process would. Returns the result, and whether it came from the cache."""
    importlib.import_module("streamlearn.compiled.compiling")._source_digest.cache_clear()
    call = importlib.import_module("cached_package.caller").call
    result = call()
    for name in [name for name in sys.modules if name.startswith("cached_package")]:
        del sys.modules[name]
    return result, bool(call.stats.cache_hits)


def test_the_cache_is_used_until_an_imported_file_changes(package):
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]
    (package / "constant.py").write_text("VALUE = 2\n")
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]


def test_a_write_that_stops_after_the_index_does_not_bring_old_code_back(package):
    start_afresh()
    (data,) = (package / "__pycache__").glob("*.nbc")
    old = data.read_bytes()
    (package / "constant.py").write_text("VALUE = 2\n")
    start_afresh()
    data.write_bytes(old)
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]


def test_compiling_can_be_refused_without_refusing_the_cache(package):
    with pytest.raises(NotCached), only_from_cache():
        start_afresh()
    assert start_afresh() == (1, False)
    with only_from_cache():
        assert start_afresh() == (1, True)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_rebuilt(package, pattern):
    start_afresh()
    for file in (package / "__pycache__").glob(pattern):
        file.write_bytes(file.read_bytes()[:40])
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]


def test_with_no_folder_to_write_to_it_compiles_each_time(package, monkeypatch):
    # A file where a folder should be stops even root.
    (package / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(package / "__pycache__"))
    monkeypatch.setenv("HOME", str(package / "__pycache__"))
    with only_from_cache():
        assert [start_afresh(), start_afresh()] == [(1, False), (1, False)]
