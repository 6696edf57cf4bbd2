"""streamlearn installed outside the checkout, for a user who can write neither to it nor to a home folder."""

import contextlib
import functools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.servers import unavailable

ROOT = Path(__file__).resolve().parents[2]
NOBODY = 65534
# Permissions don't bind root.
AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr
    return done.stdout


def reachable_python():
    """This Python, unless it lies where the user can't go, as under root's home."""
    for python in (Path(sys.executable).resolve(), "/usr/bin/python3"):
        with contextlib.suppress(OSError):
            check = [python, "-c", "import sys, venv; sys.exit(sys.version_info < (3, 11))"]
            if subprocess.run(check, cwd="/", env={}, capture_output=True, **AS_USER).returncode == 0:
                return python
    return unavailable("needs a Python 3.11 or later that an unprivileged user can run: install python3")


class Installation:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "environment" / "bin"

    def run(self, program, *arguments):
        environment = {"PATH": str(self.bin), "HOME": str(self.folder), "LANG": "C.UTF-8"}
        return run(self.bin / program, *arguments, cwd=self.folder, env=environment, **AS_USER)

    @functools.cached_property
    def learning(self):
        """Futures of what `demo` and `evaluate` print. They run side by side, since each compiles from nothing."""
        commands = {"demo": ("--records", 2000, "--task", "binary"), "evaluate": ("rings.csv", "--json")}
        with ThreadPoolExecutor() as threads:
            return {name: threads.submit(self.run, "streamlearn", name, *rest) for name, rest in commands.items()}

    def package(self):
        return Path(self.run("python", "-c", "import streamlearn; print(streamlearn.__path__[0])").strip())


def write_rings(path):
    """Two classes of equal size that no line separates."""
    draw = random.Random(0)
    points = [(draw.gauss(0, 1), draw.gauss(0, 1)) for _ in range(2000)]
    path.write_text("x,y,label\n" + "".join(f"{x},{y},{'in' if x * x + y * y < 1.386 else 'out'}\n" for x, y in points))


@contextlib.contextmanager
def installed(requirement):
    """A new environment with `requirement` and its run-time dependencies alone."""
    python = reachable_python()
    # Not pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="streamlearn-installed-") as folder:
        installation = Installation(Path(folder).resolve())
        run(python, "-m", "venv", "--without-pip", installation.bin.parent)
        options = ("--no-compile", "--constraint", ROOT / "constraints.txt")
        run(*PIP, "--python", installation.bin / "python", "install", *options, requirement, cwd=folder)
        write_rings(installation.folder / "rings.csv")
        run("chmod", "-R", "a+rX,a-w", folder)
        try:
            yield installation
        finally:
            run("chmod", "-R", "u+w", folder)


class InstalledChecks:
    """What must hold however streamlearn was installed. A subclass needs an `installation` fixture."""

    def test_the_package_is_outside_the_checkout_and_its_user_cannot_write_there(self, installation):
        package = installation.package()
        assert package.is_relative_to(installation.folder)
        for folder in (package, installation.folder):
            with pytest.raises(AssertionError, match="PermissionError: "):
                installation.run("python", "-c", "import sys; open(sys.argv[1], 'w')", folder / "written")

    def test_version_is_the_projects(self, installation):
        version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        assert installation.run("streamlearn", "--version").split()[-1] == version

    def test_the_package_is_marked_as_typed(self, installation):
        assert (installation.package() / "py.typed").is_file()

    def test_demo_learns_its_stream(self, installation):
        summary = installation.learning["demo"].result()
        assert re.search(r"Predictions\W+2,000 ", summary)
        baseline, mistakes = (
            float(re.search(rf"{row}\W+([\d.]+)%", summary)[1]) for row in ("Baseline", "Mistake rate")
        )
        assert 0 < mistakes < baseline

    def test_evaluate_learns_a_file(self, installation):
        result = json.loads(installation.learning["evaluate"].result())
        assert (result["records"], result["rejected"]) == (2000, 0)
        assert 0 < result["mistake_rate"] < 0.2
