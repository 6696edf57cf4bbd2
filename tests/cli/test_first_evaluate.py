"""`evaluate` prepares only the code that its file needs, and says what it has to compile."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.data_files import written

# Writes down the cache folder of each kernel that was loaded or compiled.
PROGRAM = """
import atexit, json, pathlib, sys
from streamlearn.cli import main
from streamlearn.compiled.compiling import KERNELS

used = lambda: {name: kernel.stats.cache_path for name, kernel in KERNELS.items() if kernel.signatures}
atexit.register(lambda: pathlib.Path("used.json").write_text(json.dumps(used())))
main()
"""
UNUSED = (
    *("features.text", "features.tokens", "features.entity_history", "compiled.key_table"),
    *("learners.sparse", "learners.paper", "shard.late", "model.reasons", "model.quantiles"),
)


def evaluate(file, **variables):
    command = [sys.executable, "-c", PROGRAM, "evaluate", file, "--json"]
    done = subprocess.run(command, cwd=file.parent, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr, json.loads((file.parent / "used.json").read_text())


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """A file of plain numbers, its report, and the kernels that it used."""
    rows = np.random.default_rng(0).normal(size=(300, 2)).tolist()
    content = "a,b,label\n" + "".join(f"{a:.3f},{b:.3f},{int(a > b)}\n" for a, b in rows)
    file = Path(written(tmp_path_factory.mktemp("numbers"), content))
    report, _, used = evaluate(file)
    return file, report, used


def test_plain_numbers_need_no_code_for_text_history_or_late_labels(numbers):
    _, _, used = numbers
    assert any(name.startswith("streamlearn.learners.dualsgd") for name in used)
    assert [name for name in used if name.removeprefix("streamlearn.").startswith(UNUSED)] == []


def test_it_says_what_it_compiles_and_a_later_run_says_nothing(numbers, tmp_path):
    """The cache lacks only two small kernels, which spares the test the others' time."""
    file, report, used = numbers
    for name, folder in used.items():
        if not name.startswith(("streamlearn.learners.rows", "streamlearn.model.tasks")):
            shutil.copytree(folder, tmp_path.joinpath(*Path(folder).parts[-5:]))
    first, told, _ = evaluate(file, NUMBA_CACHE_DIR=str(tmp_path))
    assert sorted(told.splitlines()) == [f"Compiling the {part} (first run only)" for part in ("learner", "scoring")]
    timings = dict.fromkeys(["seconds", "model_seconds", "records_per_second"])
    assert first | timings == report | timings
    assert evaluate(file, NUMBA_CACHE_DIR=str(tmp_path))[1] == ""
