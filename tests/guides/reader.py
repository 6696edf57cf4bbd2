"""Follows a guide as a reader would: runs its commands in order, and compares what they print with what it shows.

Four things differ from a reader's run. The addresses are the test's own, and the model's name gets a suffix because
the broker is shared. `helm template` stands in for an install. A `streamlearn` command that ends by itself runs in this
process, which spares it the loading of Numba.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
import uuid
from pathlib import Path

import yaml

from tests.support.chart import ROOT, run
from tests.support.command_line import run_command
from tests.support.deployment import Deployment, ServeClient
from tests.support.servers import Server, free_port, program

GUIDES = ROOT / "docs" / "guides"
EXAMPLES = ROOT / "examples"

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_NUMBER = re.compile(r"\d+(?:[,.]\d+)*")


def blocks_in(text):
    """The language and the content of each fenced block."""
    return _BLOCK.findall(text)


def commands_in(block):
    """A command ends with its line, unless a quote is open there."""
    command = ""
    for line in block.splitlines(keepends=True):
        command += line
        if command.count("'") % 2 == 0:
            yield command.strip()
            command = ""
    assert not command, f"a quote is never closed in {command}"


class Reader(contextlib.ExitStack):
    """Works in a copy of `examples` under `directory`. As a context manager, it kills what it left running."""

    def __init__(self, page, model, broker, directory):
        super().__init__()
        self.name, self.folder = f"{model}-{uuid.uuid4().hex[:8]}", directory / "examples"
        self.config_path = self.folder / f"{model}.yaml"
        self._model, self._broker, self._ports = model, broker.address, {"run": free_port(), "serve": free_port()}
        self._blocks = blocks_in(self._localised((GUIDES / page).read_text()))
        self._printed = {}

        shutil.copytree(EXAMPLES, self.folder, ignore=shutil.ignore_patterns("*.csv", "*-values.yaml", "checkpoints"))
        (directory / "deploy").symlink_to(ROOT / "deploy")
        ports = yaml.safe_dump({"metrics": {"port": self._ports["run"]}, "serve": {"port": self._ports["serve"]}})
        self.config_path.write_text(self._localised(self.config_path.read_text()) + ports)
        (self.folder / "make_data.py").write_text(self._localised((EXAMPLES / "make_data.py").read_text()))
        topics = {"labels": yaml.safe_load(self.config_path.read_text())["topics"]["labels"]}
        self.deployment = self.enter_context(Deployment(broker.address, directory, name=self.name, topics=topics))
        programs = (sys.executable, program("kcat", "kcat"), program("helm", "Helm"), program("curl", "curl"))
        path = os.pathsep.join([*(str(Path(own).parent) for own in programs), os.environ["PATH"]])
        self._environment = os.environ | {"PATH": path, "KUBECONFIG": os.devnull, "no_proxy": "127.0.0.1"}

    def follow(self):
        """Runs every `sh` block. A `text` or `json` block shows what the block before it prints."""
        printed = ""
        for language, block in self._blocks:
            if language == "sh":
                outputs = {command: self._run(command) for command in commands_in(block)}
                self._printed |= outputs
                printed = "".join(outputs.values())
            elif language == "text":
                assert_shows_lines(block, printed)
            elif language == "json":
                assert_shows_json(block, printed)
            else:
                assert language == "yaml", f"a block of {language!r} would go unchecked"
        return self

    def printed_by(self, start):
        """The outputs of the commands that start so."""
        return [output for command, output in self._printed.items() if command.startswith(start)]

    def _localised(self, text):
        text = text.replace("127.0.0.1:9092", self._broker).replace(":8080/", f":{self._ports['serve']}/")
        topics = "events|labels|predictions|chargebacks|verdicts"
        as_name = rf"(?<=name: ){self._model}|(?<=/models/){self._model}|{self._model}(?=\.({topics}))"
        return re.sub(as_name, self.name, text)

    def _run(self, command):
        if not command.startswith("streamlearn "):
            command = command.replace("helm upgrade --install ", "helm template ")
            return run("bash", "-o", "pipefail", "-c", command, cwd=self.folder, env=self._environment, timeout=120)
        words = shlex.split(command, comments=True)
        if command.endswith("# until Ctrl-C"):
            self._start(words)
            return ""
        with contextlib.chdir(self.folder):
            done = run_command(*words[1:])
        assert done.status == 0, f"{command}\n{done.stdout}{done.stderr}"
        warnings = [line for line in done.stderr.splitlines() if line.startswith("warning:")]
        shown = [_without_figures(line) for _, block in self._blocks for line in block.splitlines()]
        assert all(_without_figures(line) in shown for line in warnings), f"{command}\n{done.stderr}"
        return done.stdout + "".join(f"{line}\n" for line in warnings)

    def _start(self, words):
        """Waits as a reader would: until the worker has no lag, or `serve` has the worker's model."""
        started = _Started(words, self.name, self._ports[words[1]], self.folder, self._environment)
        self.enter_context(started).wait_ready()
        if words[1] == "serve":
            started.wait_current()
        else:
            sent = sum(len(self.deployment.read(topic)) for topic in self.deployment.topics.inputs)
            started.wait_until(lambda: sum(self.deployment.committed_offsets().values()) == sent, "a lag of 0")


class _Started(ServeClient, Server):
    """`run` or `serve`, with the guide's own arguments."""

    def __init__(self, words, name, port, folder, environment):
        self.url, self.path = f"http://127.0.0.1:{port}", f"/v1/models/{name}"
        super().__init__(words, folder / f"{words[1]}.log", cwd=folder, env=environment)


def assert_shows_lines(shown, printed):
    """Each line is printed, in that order, with any figures in place of its own. `...` is for the reader."""
    lines = map(_without_figures, printed.splitlines())
    for line in shown.splitlines():
        assert line in ("", "...") or _without_figures(line) in lines, f"{line!r} is not in\n{printed}"


def assert_shows_json(shown, printed):
    assert list(map(_shape, _json_values(shown))) == list(map(_shape, _json_values(printed))), printed


def _without_figures(line):
    return _NUMBER.sub("#", line).split()


def _json_values(text):
    while text := text.strip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def _shape(value):
    if isinstance(value, dict):
        return [(key, _shape(inner)) for key, inner in value.items()]
    return list(map(_shape, value)) if isinstance(value, list) else type(value)
