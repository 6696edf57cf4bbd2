"""The guides' commands work as they are written, and give the results that the guides promise."""

import csv
import json
import re
from collections import defaultdict
from statistics import fmean

import pytest
import yaml

from streamlearn.config.load import config_from, load_config
from tests.guides.reader import EXAMPLES, GUIDES, Reader, assert_shows_json, assert_shows_lines, blocks_in
from tests.support.chart import CHART, objects

PAGES = sorted(GUIDES.glob("*.md"))
JOBS = [page for page in PAGES if page.name != "README.md"]


def rows_of(reader, file):
    with (reader.folder / file).open() as lines:
        return list(csv.DictReader(lines))


def served(reader, rows):
    """Each row with its one prediction."""
    predictions = reader.deployment.predictions(len(rows))
    by_id = {prediction["id"]: prediction for prediction in predictions}
    assert len(predictions) == len(by_id) == len(rows)
    assert not reader.deployment.dead_letters()
    return [(row, by_id[row["id"]]) for row in rows]


def figures(report, row):
    """The numbers in the first row of a report that starts so."""
    line = next(line for line in report.splitlines() if line.strip().startswith(row))
    return [float(number) for number in re.findall(r"\d+\.\d+", line)]


def installed(reader):
    """The chart's objects, once it is sure that its pods would run the model that the reader ran."""
    (manifests,) = reader.printed_by("helm")
    found = objects(manifests)
    (text,) = (item["data"]["config.yaml"] for item in found.values() if "config.yaml" in item.get("data", {}))
    in_pod, local = config_from(yaml.safe_load(text)), load_config(reader.config_path)
    assert (in_pod.shard_settings, in_pod.topics, in_pod.model) == (local.shard_settings, local.topics, local.model)
    assert yaml.safe_load(text)["kafka"] == yaml.safe_load((EXAMPLES / "cluster.yaml").read_text())["config"]["kafka"]
    assert {"Deployment", "ServiceMonitor", "PrometheusRule"} <= {kind for kind, _ in found}
    return found


def assert_check_warns_only_of_replicas(reader):
    (report,) = reader.printed_by("streamlearn check")
    assert re.findall(r"^warn +(\w+)", report, re.MULTILINE) == ["replicas"]


def test_the_fraud_guide_spends_its_review_budget_on_fraud(broker, tmp_path):
    with Reader("fraud.md", "fraud", broker, tmp_path) as reader:
        payments = served(reader.follow(), rows_of(reader, "payments.csv"))

    flagged = [(row, prediction) for row, prediction in payments if prediction["prediction"] == 1]
    assert len(flagged) / len(payments) == pytest.approx(0.01, rel=0.15)
    frauds = [
        (float(row["amount"]), own["prediction"]) for row, own in payments if row["outcome"] == "1" and own["step"]
    ]
    caught = sum(amount * is_flagged for amount, is_flagged in frauds) / sum(amount for amount, _ in frauds)
    assert caught > max(0.6, fmean(is_flagged for _, is_flagged in frauds) + 0.1)
    assert fmean(own["prediction"] for row, own in payments if row["outcome"] == "blocked") > 0.8
    assert all(prediction["reasons"] for _, prediction in payments[-10_000:])
    with_times, with_a_delay = reader.printed_by("streamlearn evaluate")
    for report in (with_times, with_a_delay):
        assert figures(report, "streamlearn")[1] > 20 * figures(report, "A constant score")[1]
    assert_check_warns_only_of_replicas(reader)
    installed(reader)


@pytest.mark.slow
def test_the_clicks_guide_learns_one_model_from_twelve_partitions_and_serves_it(broker, tmp_path):
    with Reader("clicks.md", "clicks", broker, tmp_path) as reader:
        impressions = served(reader.follow(), rows_of(reader, "impressions.csv"))

    assert {prediction["partition"] for _, prediction in impressions} == set(range(12))
    later = impressions[len(impressions) // 2 :]
    click_rate = fmean(row["click"] == "1" for row, _ in later)
    assert fmean(prediction["probability"] for _, prediction in later) == pytest.approx(click_rate, rel=0.15)
    assert figures(*reader.printed_by("streamlearn evaluate"), "streamlearn")[0] > 0.65
    bike, pan = json.loads(*reader.printed_by("curl"))["predictions"]
    assert bike["probability"] > pan["probability"]
    assert bike["step"] >= max(prediction["step"] for _, prediction in impressions) > 0.9 * len(impressions)
    assert_check_warns_only_of_replicas(reader)
    (service,) = re.findall(r"the Service `(.*?)`", (GUIDES / "clicks.md").read_text())
    assert installed(reader)["Service", service]["spec"]["ports"][0]["port"] == 8080


@pytest.mark.slow
def test_the_delivery_guide_gives_promises_that_hold_nine_deliveries_in_ten(broker, tmp_path):
    with Reader("delivery-times.md", "delivery", broker, tmp_path) as reader:
        orders = served(reader.follow(), rows_of(reader, "orders.csv"))

    orders = [(row, own) for row, own in orders if row["minutes"] != "cancelled"]
    kept = defaultdict(list)
    for row, own in orders[5000:]:
        kept[row["restaurant"]].append(float(row["minutes"]) <= own["quantiles"]["0.9"])
    assert 0.8 < min(map(fmean, kept.values())) < max(map(fmean, kept.values())) < 0.98
    ranges = [(own["lower"], float(row["minutes"]), own["upper"]) for row, own in orders if own["step"]]
    assert fmean(lower <= minutes <= upper for lower, minutes, upper in ranges) == pytest.approx(0.9, abs=0.015)
    assert fmean(upper - lower for lower, _, upper in ranges) < 19
    (report,), (status,) = reader.printed_by("streamlearn evaluate"), reader.printed_by("streamlearn status")
    assert figures(report, "streamlearn")[1] < 0.55 * figures(report, "Always the mean")[1]
    assert figures(status, "Score")[0] == pytest.approx(figures(report, "on the latest labels")[0], rel=0.01)
    assert_check_warns_only_of_replicas(reader)
    installed(reader)


def test_the_switching_guide_gives_the_same_verdict_on_the_file_and_live(broker, tmp_path):
    with Reader("switching.md", "shop", broker, tmp_path) as reader:
        served(reader.follow(), rows_of(reader, "checkouts.csv"))

    (report,), (status,) = reader.printed_by("streamlearn evaluate"), reader.printed_by("streamlearn status")
    for printed in (report, status):
        assert "streamlearn is ahead of the incumbent" in printed
        assert "'amount' changed where 'city' is 'Nairobi', from about 2026-01-2" in printed
    assert figures(status, "Log loss") == pytest.approx(figures(report, "Log loss"), rel=0.01)
    assert "streamlearn is ahead of the incumbent." in (reader.folder / "shop.html").read_text()
    assert "have its answer at 'old_score'" in reader.printed_by("streamlearn check")[0]
    assert_check_warns_only_of_replicas(reader)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_its_configuration_as_it_is_in_examples(page):
    text = page.read_text()
    (name,) = re.findall(r"\(\.\./\.\./examples/(\w+\.yaml)\)", text)
    assert [block for language, block in blocks_in(text) if language == "yaml"] == [(EXAMPLES / name).read_text()]


@pytest.mark.parametrize("page", JOBS, ids=lambda page: page.name)
def test_the_panels_and_alerts_that_a_guide_names_exist(page):
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    titles = {panel["title"] for outer in panels for panel in (outer, *outer.get("panels", ()))}
    groups = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"]
    alerts = {rule.get("alert") for group in groups for rule in group["rules"]}
    table = page.read_text().partition("| Panel or alert |")[2]
    named = set(re.findall(r"^\| \[?([^]|]+?)(?:\]| \|)", table, re.MULTILINE))
    assert named & titles
    assert named & alerts
    assert named <= titles | alerts


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text())
    assert links
    for path, anchor in links:
        headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.MULTILINE)
        anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


@pytest.mark.parametrize(
    ("compare", "shown", "alike", "different"),
    [
        (assert_shows_lines, "Lag 1,200\n...\nScore 0.5", "Lag   7\nOwner a\nScore 0.25", "Score 0.5\nLag 1,200"),
        (assert_shows_json, '{"id": "a",\n "upper": 1.5}', '{"id":"b","upper":2.25}', '{"id":"a","upper":null}'),
    ],
)
def test_shown_output_may_differ_in_its_figures_but_not_in_its_shape(compare, shown, alike, different):
    compare(shown, alike)
    with pytest.raises(AssertionError):
        compare(shown, different)
