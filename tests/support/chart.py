"""Rendering the Helm chart, and doing for its pod what a kubelet would."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.servers import program

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy" / "helm" / "streamlearn"


class RefusedError(Exception):
    """A program exited with an error. The message is what it said."""


def run(*command, stdin="", **options):
    done = subprocess.run([str(word) for word in command], input=stdin, capture_output=True, text=True, **options)
    if done.returncode:
        raise RefusedError(done.stdout + done.stderr)
    return done.stdout


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Runs Helm with `values`. It never sees the user's own cluster."""
    command = [program("helm", "Helm"), *arguments, "--values", "-", "--kubeconfig", kubeconfig]
    return run(*command, stdin=yaml.safe_dump(values or {}))


def render(values=None, release="fraud"):
    return helm("template", release, CHART, "--namespace", "models", values=values)


def objects(manifests):
    """The objects in a YAML stream, by kind and name."""
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(manifests) if item}


def only(kind, manifests):
    (found,) = (item for (its_kind, _), item in objects(manifests).items() if its_kind == kind)
    return found


def rendered_config(values):
    return yaml.safe_load(objects(render(values))["ConfigMap", "fraud-streamlearn"]["data"]["config.yaml"])


class Mount(NamedTuple):
    folder: Path
    read_only: bool


class Pod(NamedTuple):
    """A Deployment's pod: its spec, its one container's, its environment, and its volumes by mount path."""

    spec: dict
    container: dict
    environment: dict[str, str]
    mounts: dict[str, Mount]

    def probe_url(self, probe):
        request = self.container[probe]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return f"http://127.0.0.1:{ports[request['port']]}{request['path']}"


def prepare_pod(manifests, directory, secrets):
    """Fills a folder under `directory` for each volume. `secrets` has each Secret's data, by its name."""
    spec = only("Deployment", manifests)["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    environment = {}
    for source in container.get("envFrom", ()):
        environment |= secrets[source["secretRef"]["name"]]
    environment |= {entry["name"]: entry["value"] for entry in container["env"]}
    for volume in spec["volumes"]:
        files = {}
        if "configMap" in volume:
            files = objects(manifests)["ConfigMap", volume["configMap"]["name"]]["data"]
        elif "secret" in volume:
            files = secrets[volume["secret"]["secretName"]]
        (directory / volume["name"]).mkdir(parents=True)
        for name, text in files.items():
            (directory / volume["name"] / name).write_text(text)
    mounts = {
        mount["mountPath"]: Mount(directory / mount["name"], mount.get("readOnly", False))
        for mount in container["volumeMounts"]
    }
    return Pod(spec, container, environment, mounts)
