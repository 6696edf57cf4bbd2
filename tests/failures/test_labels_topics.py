"""Payments with weights, values and void labels, whose chargebacks stop for a while as reviewers' verdicts go on."""

import json
import random
import uuid

import pytest
import yaml

import streamlearn
from tests.failures.checker import check_promise, wait_until_consumed
from tests.support.chart import CHART
from tests.support.command_line import json_lines, run_command
from tests.support.prometheus import Prometheus

START_S, WINDOW_S, ALERT = 1_700_000_000, 400, "StreamlearnLabelsTopicBehind"
# In seconds, with a payment in each. The chargebacks of the second phase are sent with the third.
PHASES = (0, 2000, 4000, 6000)


def phases_of(chargebacks, verdicts):
    """Each phase's records in the order of their times, and the payments that are fraud."""
    draw, records, frauds = random.Random(0), [], set()
    for at in range(PHASES[-1]):
        x, amount = draw.gauss(0, 1), round(draw.lognormvariate(3, 1), 2)
        records.append({"id": at, "features": {"x": x, "amount": amount}, "w": 1 + at % 2, "time": START_S + at})
        if x > 2.5:
            records.append({"id": at, "label": "blocked", "time": START_S + at + 1, "topic": verdicts})
        elif x + draw.gauss(0, 0.5) > 1.3:
            frauds.add(at)
            records.append({"id": at, "label": 1, "time": START_S + at + draw.randint(50, 350), "topic": chargebacks})
        if x <= 2.5 and at % 7 == 0:
            records.append({"id": at, "label": 0, "time": START_S + at + 20, "topic": verdicts})
    phases = [[], [], []]
    for record in sorted(
        records, key=lambda record: (record["time"], [None, chargebacks, verdicts].index(record.get("topic")))
    ):
        phase = sum(record["time"] - START_S >= start for start in PHASES[1:-1])
        phases[phase + (phase == 1 and record.get("topic") == chargebacks)].append(record)
    return phases, frauds


def alert_rule(folder):
    """As it is shipped, but for the minutes that it waits."""
    rules = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"][0]["rules"]
    (rule,) = (rule | {"for": "0s"} for rule in rules if rule["alert"] == ALERT)
    (folder / "rule.yaml").write_text(yaml.safe_dump({"groups": [{"name": "streamlearn", "rules": [rule]}]}))
    return folder / "rule.yaml"


def test_no_fraud_is_learned_as_good_the_alert_fires_and_after_kills_the_worker_equals_evaluate(deploy, tmp_path):
    chargebacks, _ = topics = [f"{name}-{uuid.uuid4().hex[:8]}" for name in ("chargebacks", "verdicts")]
    deployment = deploy(
        topics={"labels": topics},
        model={"task": "binary", "classes": [0, 1], "flag_rate": 0.1},
        late_labels={"window": WINDOW_S, "default": 0, "void": ["blocked"]},
        records={"events": {"weight": "w", "value": "features.amount"}},
        kafka={"session.timeout.ms": 2000, "heartbeat.interval.ms": 200},
    )
    (phases, frauds), files = phases_of(*topics), [tmp_path / f"phase-{number}.jsonl" for number in range(3)]
    options = "--label-topic", "topic", "--config", deployment.config_path
    for records, file in zip(phases, files, strict=True):
        file.write_text("".join(json.dumps(record) + "\n" for record in records))

    def run_phase(file):
        """The topics are filled while no worker runs, so that the order of the merge is that of the file."""
        assert run_command("produce", file, *options).status == 0
        return deployment.start_worker().wait_for("predictions_total", 1)

    run_phase(files[0]).kill()
    worker = deployment.start_worker()
    wait_until_consumed(deployment)
    worker.kill()

    worker = run_phase(files[1])
    wait_until_consumed(deployment)
    with Prometheus(tmp_path, [worker.url], alert_rule(tmp_path)) as prometheus:
        prometheus.wait_for('ALERTS{alertstate="firing"}')
        assert [alert["labels"]["topic"] for alert in prometheus.firing()] == [chargebacks]
    assert worker.metric("waiting_events") > PHASES[2] - PHASES[1]
    worker.wait_until(lambda: f"the labels of {chargebacks} are missing" in worker.output(), "a warning")
    worker.kill()

    worker = run_phase(files[2])
    wait_until_consumed(deployment)
    report = run_command("evaluate", *files, *options, "--json", "--predictions", tmp_path / "expected.jsonl").json()
    assert deployment.predictions(PHASES[-1]) == json_lines(tmp_path / "expected.jsonl")
    assert not deployment.dead_letters()
    closed = report["labels"] + report["void_labels"]
    assert closed > PHASES[-1] - 2 * WINDOW_S
    assert report["classes"]["1"]["labels"] == sum(at < closed for at in frauds)

    probes = [{"x": x, "amount": amount, "time": START_S + PHASES[-1]} for x, amount in ((2, 0.5), (1, 900), (-2, 20))]
    events = [{"features": {"x": row["x"], "amount": row["amount"]}, "time": row["time"]} for row in probes]
    answers = deployment.start_serve().wait_current().predict(events)
    assert [answer["prediction"] for answer in answers] == [0, 1, 0]
    checked = run_command("check", "--config", deployment.config_path).stdout
    assert "from 1 to 2, and 1.5 on average" in checked
    assert "1,000 of 1,000 events have a number at 'features.amount'" in checked
    assert worker.stop() == 0
    stored = run_command("inspect", worker.checkpoints()[-1], "--json").json()
    assert stored["value_recall"] == pytest.approx(report["value_recall"])
    assert stored["classes"] == report["classes"]
    assert streamlearn.load(worker.checkpoints()[-1]).predict(probes) == [0, 1, 0]


def test_a_labels_topic_can_be_added_ahead_of_another_in_a_rollout_and_each_label_is_learned_once(deploy):
    first, second = (f"labels-{uuid.uuid4().hex[:8]}" for _ in range(2))
    deployment = deploy(topics={"labels": [second, first]})
    deployment.send({"id": at, "features": {"x": at % 2}} for at in range(300))
    deployment.send(({"id": at, "label": at % 2} for at in range(100)), first)
    deployment.send(({"id": at, "label": at % 2} for at in range(100, 200)), second)
    old = deployment.start_worker(topics={"labels": first}).wait_for("learned_total", 100)
    new = deployment.start_worker().wait_ready()
    assert old.stop() == 0
    deployment.send(({"id": at, "label": at % 2} for at in range(200, 300)), first)
    new.wait_until(lambda: new.series("waiting_events") == [0], "every event being learned")
    assert check_promise(deployment) == 300
