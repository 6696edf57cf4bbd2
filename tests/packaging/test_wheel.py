"""The wheel, built from the working tree and installed elsewhere."""

import shutil
import zipfile

import pytest

from tests.support.installation import PIP, ROOT, InstalledChecks, installed, run


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, because setuptools leaves files in its source folder and packs stale ones from there."""
    folder = tmp_path_factory.mktemp("wheel")
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "checkpoints")
    shutil.copytree(ROOT, folder / "source", ignore=leftovers)
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source")
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installation(wheel):
    with installed(wheel) as made:
        yield made


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel):
    source = wheel.parent / "source"
    expected = {str(path.relative_to(source)) for path in (source / "streamlearn").rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.slow
class TestInstalledFromTheWheel(InstalledChecks):
    pass
