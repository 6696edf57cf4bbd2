"""Fetching the tests' programs, from a source that is made up."""

import pytest

from tests.support.servers import find_program
from tests.support.tools import fetch

PACKAGES = {"first-tool": "first", "second-tool": "second"}


class Source:
    programs_folder = "bin"

    def __init__(self, scratch):
        pass

    def unpack(self, package, folder):
        (folder / "bin").mkdir(parents=True)
        (folder / "bin" / f"{package}-tool").touch(0o755)


class Unreachable:
    def __init__(self, scratch):
        raise OSError("no network\nand the details")


def failing_with(error):
    class Failing(Source):
        def unpack(self, package, folder):
            super().unpack(package, folder)
            if package == "first":
                raise error

    return Failing


def found():
    return [program for program in PACKAGES if find_program(program)]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_programs_are_fetched_once(capsys):
    fetch(Source, PACKAGES)
    assert found() == list(PACKAGES)
    capsys.readouterr()
    fetch(Unreachable, PACKAGES)
    assert capsys.readouterr().err == ""


def test_a_source_that_is_out_of_reach_takes_one_line_to_say_so(capsys):
    fetch(Unreachable, PACKAGES)
    _, *lines = capsys.readouterr().err.splitlines()
    assert lines == ["Can't fetch first-tool, second-tool, going on without: no network"]


def test_a_package_that_fails_leaves_the_others_to_be_fetched(capsys):
    fetch(failing_with(RuntimeError("not for this platform")), PACKAGES)
    assert found() == ["second-tool"]
    assert "Can't fetch first-tool, going on without: not for this platform" in capsys.readouterr().err


def test_an_interrupted_fetch_leaves_no_program_and_the_next_completes_it():
    with pytest.raises(KeyboardInterrupt):
        fetch(failing_with(KeyboardInterrupt()), PACKAGES)
    assert found() == []
    fetch(Source, PACKAGES)
    assert found() == list(PACKAGES)
