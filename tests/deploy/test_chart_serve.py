"""The chart's `serve` Deployment, and what goes with it."""

from pathlib import Path

import pytest
import yaml

from streamlearn.config.load import config_from
from tests.support.chart import objects, render, rendered_config

EVERY_OPTION = yaml.safe_load(Path(__file__).with_name("every_option.yaml").read_text())
WORKERS, SERVE = "fraud-streamlearn", "fraud-streamlearn-serve"
ENABLED = {"serve": {"enabled": True}}


@pytest.fixture(scope="module")
def everything():
    clash = {"app.kubernetes.io/name": "streamlearn"}
    return objects(render(EVERY_OPTION | {"podLabels": clash, "commonLabels": clash}))


def pod(found, name=SERVE):
    return found["Deployment", name]["spec"]["template"]["spec"]


def container(found, name=SERVE):
    (its_only,) = pod(found, name)["containers"]
    return its_only


def test_it_adds_a_deployment_and_a_service_when_it_is_enabled():
    without, found = objects(render()), objects(render(ENABLED))
    assert found.keys() - without.keys() == {("Deployment", SERVE), ("Service", SERVE)}
    assert found["Deployment", SERVE]["spec"]["replicas"] == 2
    assert container(found)["args"] == ["serve", "--config", "/etc/streamlearn/config.yaml"]
    assert found["Service", SERVE]["spec"].keys() == {"type", "selector", "ports"}


def test_a_release_whose_values_have_no_serve_renders_as_with_the_defaults():
    assert render({"serve": None}) == render()


@pytest.mark.parametrize("owner", [WORKERS, SERVE])
def test_each_selector_matches_its_own_and_not_the_others(everything, owner):
    pods = {name: everything["Deployment", name]["spec"]["template"] for name in (WORKERS, SERVE)}
    services = {name: everything["Service", name] for name in (WORKERS, SERVE)}
    for kind in ("Deployment", "Service", "PodDisruptionBudget", "ServiceMonitor"):
        selector = everything[kind, owner]["spec"]["selector"]
        wanted, among = selector.get("matchLabels", selector).items(), services if kind == "ServiceMonitor" else pods
        assert [name for name, item in among.items() if wanted <= item["metadata"]["labels"].items()] == [owner], kind


def test_requests_probes_and_scrapes_reach_its_port(everything):
    serve, service = container(everything), everything["Service", SERVE]
    assert serve["ports"] == [{"name": "http", "containerPort": 8000}]
    assert [serve[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")] == [
        {"path": path, "port": "http"} for path in ("/healthz", "/healthz", "/readyz")
    ]
    assert service["spec"]["ports"] == [{"name": "http", "port": 80, "targetPort": "http"}]
    assert (service["spec"]["type"], service["metadata"]["annotations"]) == ("LoadBalancer", {"note": "text"})
    assert everything["ServiceMonitor", SERVE]["spec"]["endpoints"][0]["port"] == "http"


@pytest.mark.parametrize(
    ("given", "host"),
    [(None, "0.0.0.0"), ({"port": None, "token": None}, "0.0.0.0"), ({"host": "::", "port": "81"}, "::")],
)
def test_it_listens_on_all_interfaces_unless_told_otherwise(given, host):
    values = ENABLED | {"config": {"serve": given}}
    serve = config_from(rendered_config(values)).serve
    assert (serve.host, serve.port) == (host, container(objects(render(values)))["ports"][0]["containerPort"])


def test_it_has_its_own_secret_and_resources_and_no_claim(everything):
    secrets = [container(everything, name)["envFrom"] for name in (WORKERS, SERVE)]
    assert secrets == [[{"secretRef": {"name": name}}] for name in ("kafka-login", "serve-login")]
    assert [container(everything, name)["resources"]["limits"]["memory"] for name in (WORKERS, SERVE)] == [
        "1280Mi",
        "2Gi",
    ]
    assert not [volume for volume in pod(everything)["volumes"] if "persistentVolumeClaim" in volume]


def test_without_a_secret_of_its_own_it_has_the_workers():
    found = objects(render(ENABLED | {"existingSecret": "login"}))
    assert container(found)["envFrom"] == [{"secretRef": {"name": "login"}}]


def test_it_answers_through_a_rollout_and_while_the_workers_reshard():
    found = objects(render(ENABLED | {"reshard": True, "persistence": {"enabled": True}}))
    spec = found["Deployment", SERVE]["spec"]
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (2, 0)
    command, seconds = container(found)["lifecycle"]["preStop"]["exec"]["command"]
    assert command == "sleep"
    assert 0 < int(seconds) < pod(found)["terminationGracePeriodSeconds"] / 2
