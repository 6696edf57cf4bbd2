"""`python -m benchmarks`. Importing it imports every benchmark."""

import json
import re
import shlex

import pytest

from benchmarks.__main__ import BENCHMARKS, main, new_parser
from benchmarks.streams import CHECKOUT


def test_alone_it_lists_every_benchmark(capsys):
    main([])
    assert re.findall(r"^    ([a-z-]+)", capsys.readouterr().out, re.MULTILINE) == list(BENCHMARKS)


def test_the_docs_use_every_benchmark_and_only_options_that_exist():
    pages = "\n".join(path.read_text() for path in (CHECKOUT / "docs").rglob("*.md"))
    commands = re.findall(r"python -m benchmarks ([a-z][^`\n]*)", pages)
    assert {new_parser().parse_args(shlex.split(command)).benchmark for command in commands} == set(BENCHMARKS)


def test_figures_go_to_standard_output_and_progress_to_standard_error(capsys):
    main(["reasons", "--streams", "8-numbers", "--records", "300", "--rounds", "2"])
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert report["options"] == {"streams": ["8-numbers"], "records": 300, "rounds": 2}
    assert list(report["figures"]["8-numbers"]) == ["median", "least", "most"]
    assert printed.err == "8-numbers\n"


def test_a_size_of_zero_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["step", "--rounds", "0"])
    assert "--rounds must be positive" in capsys.readouterr().err
