"""When compiled code is reused, and that the cache is never a reason to fail."""

import errno
import importlib
import os
import pickle
import re
import shutil
import sys
import threading
from pathlib import Path

import numba
import pytest
from llvmlite import binding
from numba.core import event

import streamlearn
from streamlearn.compiled import compiling, precompiled
from streamlearn.compiled.compiling import NotCached, only_from_cache

HEADER = "from streamlearn.compiled.compiling import inlined, kernel\nfrom cached_package"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """In place of streamlearn: a kernel that calls a kernel, whose helper takes a constant from a third file."""
    folder = tmp_path / "cached_package"
    (folder / "worker").mkdir(parents=True)
    (folder / "__init__.py").touch()
    (folder / "constant.py").write_text("VALUE = 1\n")
    (folder / "callee.py").write_text(
        f"{HEADER}.constant import VALUE\n@inlined\ndef helper(): return VALUE\n@kernel\ndef value(): return helper()\n"
    )
    (folder / "caller.py").write_text(f"{HEADER} import callee\n@kernel\ndef call(): return callee.value()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(compiling, "_PACKAGE", folder)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(precompiled, "ROOT", tmp_path / "precompiled")
    monkeypatch.setattr(compiling, "KERNELS", {})
    yield folder
    forget_folders()


@pytest.fixture
def built(package, monkeypatch):
    """The folder of the package's precompiled code. The cache is empty."""
    monkeypatch.setattr(precompiled, "best_level", lambda: "level")
    start_afresh()
    folder = precompiled.ROOT / compiling.source_digest() / "level"
    folder.mkdir(parents=True)
    for name, kernel in compiling.KERNELS.items():
        precompiled.save(kernel, folder / name)
    shutil.rmtree(package / "__pycache__")
    return folder


def forget_folders():
    for function in (compiling.source_digest, compiling._cache_folder, precompiled.folder_for):
        function.cache_clear()


def start_afresh():
    """Import the package as a new process would. Returns the result, and whether it came from the cache."""
    forget_folders()
    try:
        call = importlib.import_module("cached_package.caller").call
        return call(), bool(call.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.startswith("cached_package")]:
            del sys.modules[name]


def cache_files(folder, pattern="*.nb?"):
    files = list(folder.rglob(pattern))
    assert files
    return files


def test_the_cache_is_used_until_an_imported_file_changes(package):
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]
    (package / "constant.py").write_text("VALUE = 2\n")
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]


def test_an_edit_to_a_layer_without_compiled_code_keeps_the_cache(package):
    start_afresh()
    (package / "worker" / "loop.py").write_text("EDITED = True\n")
    assert start_afresh() == (1, True)


def test_the_layers_that_the_cache_ignores_hold_no_compiled_code():
    files = [file for name in compiling.NEVER_COMPILED for file in Path(streamlearn.__path__[0], name).rglob("*.py")]
    assert len(files) > len(compiling.NEVER_COMPILED)
    assert [file for file in files if re.search(r"@(kernel|inlined|primitive)\b", file.read_text())] == []


def test_a_write_that_stops_after_the_index_does_not_bring_old_code_back(package):
    start_afresh()
    old = {file: file.read_bytes() for file in cache_files(package, "*.nbc")}
    (package / "constant.py").write_text("VALUE = 2\n")
    start_afresh()
    for file in cache_files(package, "*.nbc"):
        file.unlink()
    for file, data in old.items():
        file.write_bytes(data)
    assert [start_afresh(), start_afresh()] == [(2, False), (2, True)]


def test_only_the_latest_folders_are_kept(package):
    for value in range(6):
        (package / "constant.py").write_text(f"VALUE = {value}\n")
        assert start_afresh() == (value, False)
    assert len(cache_files(package, "caller*.nbc")) == 4
    assert start_afresh() == (5, True)


def test_numba_cache_dir_is_used_and_a_host_program_keeps_its_settings(package, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "InTreeCacheLocator")
    environment = dict(os.environ)
    start_afresh()
    assert cache_files(tmp_path) == cache_files(tmp_path / "chosen")
    settings = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES, dict(os.environ)
    assert settings == (str(tmp_path / "chosen"), "InTreeCacheLocator", environment)


def test_compiling_can_be_refused_without_refusing_the_cache(package):
    with pytest.raises(NotCached), only_from_cache():
        start_afresh()
    assert start_afresh() == (1, False)
    with only_from_cache():
        assert start_afresh() == (1, True)


def test_other_threads_and_a_host_programs_functions_may_still_compile(package):
    results = []
    with only_from_cache():
        thread = threading.Thread(target=lambda: results.append(start_afresh()))
        thread.start()
        thread.join()
        results.append(numba.njit(lambda: 7)())
    assert results == [(1, False), 7]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_rebuilt(package, pattern):
    start_afresh()
    for file in cache_files(package, pattern):
        file.write_bytes(file.read_bytes()[:40])
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]


@pytest.mark.parametrize("damaged", [False, True])
def test_on_a_full_disk_it_compiles_each_time(package, monkeypatch, damaged):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    start_afresh()
    for file in cache_files(package):
        file.write_bytes(b"") if damaged else file.unlink()
    with monkeypatch.context() as full:
        full.setattr(os, "replace", no_space)
        assert [start_afresh(), start_afresh()] == [(1, False), (1, False)]
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]


def test_a_cache_that_is_deleted_while_the_program_runs_does_no_harm(package):
    start_afresh()
    call = importlib.import_module("cached_package.caller").call
    shutil.rmtree(package / "__pycache__")
    assert call() == 1
    assert start_afresh()[0] == 1


def test_a_package_that_cannot_be_written_to_caches_in_the_users_folder(package, tmp_path):
    # A file where a folder should be stops even root.
    (package / "__pycache__").touch()
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]
    assert cache_files(tmp_path) == cache_files(tmp_path / "home")


def test_with_no_folder_to_write_to_it_compiles_each_time(package, tmp_path):
    (package / "__pycache__").touch()
    (tmp_path / "home").touch()
    with only_from_cache():
        assert [start_afresh(), start_afresh()] == [(1, False), (1, False)]


@pytest.mark.parametrize("writable", [True, False])
def test_precompiled_code_is_loaded_whatever_the_mtimes_and_the_cache(package, built, tmp_path, writable):
    for file in package.glob("*.py"):
        os.utime(file, (1, 1))
    if not writable:
        (package / "__pycache__").touch()
        (tmp_path / "home").touch()
    with event.install_recorder("numba:run_pass") as passes:
        assert start_afresh() == (1, True)
    assert (passes.buffer, list(tmp_path.rglob("*.nbc"))) == ([], [])


def test_precompiled_code_leaves_a_host_programs_target_alone(built):
    environment = dict(os.environ)
    assert start_afresh() == (1, True)
    own = numba.njit(lambda: 7)
    assert own() == 7
    assert own.targetctx.codegen().magic_tuple()[1] == environment.get("NUMBA_CPU_NAME", binding.get_host_cpu_name())
    assert dict(os.environ) == environment


def test_precompiled_code_of_other_source_is_not_used(package, built):
    (package / "constant.py").write_text("VALUE = 2\n")
    assert start_afresh() == (2, False)


@pytest.mark.parametrize("level", [None, "another"])
def test_precompiled_code_of_another_level_is_not_used(built, monkeypatch, level):
    monkeypatch.setattr(precompiled, "best_level", lambda: level)
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]


@pytest.mark.parametrize("content", [b"damaged", pickle.dumps({})], ids=["damaged", "without the signature"])
def test_what_cannot_be_loaded_is_compiled_around_what_can_and_cached(package, built, content):
    (built / "cached_package.caller.call").write_bytes(content)
    assert [start_afresh(), start_afresh()] == [(1, False), (1, True)]
    assert [file.name.split(".")[0] for file in cache_files(package, "*.nbc")] == ["caller"]
