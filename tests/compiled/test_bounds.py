"""Compiled code checks no bounds, so it is run once with Numba's checks on."""

import json
import os
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_every_kernel_stays_within_its_arrays_where_a_stray_index_is_caught(tmp_path, pytestconfig):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    command = [sys.executable, "-m", "tests.compiled.bounds_run"]
    child = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    report = json.loads(child.stdout)
    # The array has 20 elements, and a vector 16.
    caught = {"read_in_kernel": 20, "read_in_helper": 20, "load_vector": 5, "store_vector": 5}
    assert report["first index refused"] == caught
    assert all(report["predictions"])
    assert report["compiled"]
    assert [name for name, ran in report["compiled"].items() if not ran] == []
