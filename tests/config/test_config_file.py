"""The configuration file: as people write it, and each way that it can be wrong."""

import json
import re
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamlearn.config import sections
from streamlearn.config.load import config_from, configured_task, load_config, load_shard_settings
from streamlearn.config.settings import LabelLayout, parse_duration_s
from streamlearn.errors import ConfigError

KAFKA = "kafka:\n  bootstrap.servers: unused:1\n"
BASE = f"name: fraud\n{KAFKA}model:\n  task: binary\n"
SECRET = "0c5e91d7"


@pytest.fixture
def load(tmp_path):
    def load_text(text, loader=load_config):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return loader(tmp_path / "c.yaml")

    return load_text


def with_property(line):
    return BASE.replace(KAFKA, f"{KAFKA}  {line}\n")


def test_three_keys_are_enough_and_topics_follow_the_name(load):
    config = load(BASE)
    assert config.topics.inputs == ("fraud.events",)
    assert (config.topics.predictions, config.topics.dead_letters) == ("fraud.predictions", "fraud.dead-letters")
    assert (config.topics.state, config.model.learner, config.late_labels.enabled) == ("fraud.state", "auto", False)


@pytest.mark.parametrize(
    "saved",
    [
        BASE.replace("\n", "\r\n").encode("utf-8-sig"),
        BASE.encode("utf-16"),
        (BASE + "# café\n").encode("cp1252"),
        BASE.replace(" ", "\xa0"),
        BASE.replace("\n", "  \n\n"),
        "---\n" + BASE + "topics:\nfeatures: ~\n...\n",
        BASE.replace("binary", "' Binary '"),
        json.dumps({"name": "fraud", "kafka": {"bootstrap.servers": ["unused:1"]}, "model": {"task": "binary"}}),
    ],
    ids=["windows", "utf-16", "cp1252", "pasted", "padded", "markers", "capital", "json"],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(load, saved):
    assert load(saved) == load(BASE)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("lam: 3e-5", 3e-5),
        ("gamma: '2'", 2.0),
        ("budget: 1_000", 1000),
        ("horizon: 1e6", 1_000_000),
        ("seed: 010", 10),
        ("frozen: Yes", True),
        ("loss: smooth-hinge", "smooth_hinge"),
        ("classes: [no, yes]", ("no", "yes")),
        ("classes: -1, +1", (-1, 1)),
        ("classes: [false, 1.5, '1', 007, 'null']", (False, 1.5, "1", "007", "null")),
    ],
)
def test_a_value_is_read_by_its_keys_type_and_not_by_yamls_guess(load, line, value):
    assert repr(getattr(load(f"{BASE}  {line}").model, line.partition(":")[0])) == repr(value)


@pytest.mark.parametrize(
    ("written", "names"), [("zip", ("zip",)), ("a, 010", ("a", "010")), ("'a, b'", ("a, b",)), ("[on, 1]", ("on", "1"))]
)
def test_names_stay_text_and_a_list_needs_no_brackets(load, written, names):
    assert load(f"{BASE}features:\n  categorical: {written}").features.categorical == names


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("90", 90), ("1h 30M", 5400), ("1.5d", 129_600), ("2w", 1_209_600)]
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


def test_defaults_that_depend_on_other_keys(load):
    assert load(BASE + "  gamma: 1").model.learner == "dualsgd"
    config = load(BASE + "topics: {labels: l}\nrecords: {events: {id: key, features: .}, labels: {label: truth}}")
    assert config.late_labels.enabled
    assert config.records.labels == LabelLayout(id="key", label="truth")
    config = load(BASE + "topics: {labels: l}\nrecords: {events: {envelope: debezium}, labels: {envelope: none}}")
    assert (config.records.events.features, config.records.labels) == ("after", LabelLayout())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "secret", ["é", "pä£", "ß©é", "+AGE-", "~{ab~}", "GIF89a©", "a\x1b$B\x01€", "# coding: koi8-r ü"]
)
def test_a_secret_file_is_read_to_the_letter_and_never_logged(load, tmp_path, caplog, encoding, secret):
    caplog.set_level(1)
    (tmp_path / "secret").write_bytes(secret.encode(encoding))
    assert load(with_property(f"a: ${{file:{tmp_path}/secret}}")).kafka["a"] == secret
    # An earlier test's client may still be logging on a thread of its own.
    assert [record for record in caplog.records if record.thread == threading.get_ident()] == []


def test_bytes_of_no_known_encoding_may_stand_in_a_comment_but_not_in_a_secret(load, tmp_path):
    assert load((BASE + "# 設定、\n").encode("shift_jis")) == load(BASE)
    (tmp_path / "secret").write_bytes(SECRET.encode() + b"\x81")
    with pytest.raises(ConfigError, match="which is not text in UTF-8, UTF-16 or Windows-1252") as refusal:
        load(with_property(f"a: ${{file:{tmp_path}/secret}}"))
    assert SECRET not in str(refusal.value)


def test_references_are_expanded_once_in_client_properties(load, monkeypatch, tmp_path):
    monkeypatch.setenv("SET", "${EMPTY}: #x")
    monkeypatch.setenv("EMPTY", "")
    (tmp_path / "secret").write_text("a\xa0b \r\n")
    lines = [
        "a: <${SET}>",
        "b: ${EMPTY:-other}",
        "c: $${SET} $5",
        f"d: ${{file:{tmp_path}/secret}}",
        "e: 0123",
        "f: no",
    ]
    config = load(with_property("\n  ".join([*lines, "g: x\xa0y"])))
    assert list(config.kafka.values())[1:] == [
        "<${EMPTY}: #x>",
        "other",
        "${SET} $5",
        "a\xa0b ",
        "0123",
        "no",
        "x\xa0y",
    ]
    assert "other" not in repr(config)


def test_a_task_is_read_without_a_broker_a_name_or_a_secret(load):
    text = "kafka:\n  sasl.password: ${NOT_SET_ANYWHERE}\nfeatures: {categorical: [a]}\n"
    found = load(text, lambda path: load_shard_settings(path, "regression", ("b", "a")))
    assert (found.model.task, found.features.categorical) == ("regression", ("a", "b"))
    assert (load(text, configured_task), load(BASE, configured_task)) == (None, "binary")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name is missing"),
        ("just words", "expected `key: value` lines"),
        ("name: a\nmodel: {task: binary}", "kafka.bootstrap.servers is missing: give a broker's address"),
        ("name: a\n" + KAFKA, "model.task is missing: set it to binary, multiclass or regression"),
        (BASE + "name: again", "line 6 repeats a key"),
        (BASE + "\tseed: 1", "line 6 is not valid YAML: indent with spaces, not tabs"),
        (f"```yaml\n{BASE}```", "line 1 is not valid YAML: remove the ```"),
        (BASE + "features: {exclude: [*_id]}", "put a value that starts with * in quotes"),
        (BASE + "features: {exclude: [*.id]}", "put a value that starts with * or & in quotes"),
        (with_property("debug: [${A}]"), "put ${VAR} in quotes"),
        (BASE + "---\n" + BASE, "a file holds one configuration"),
        (BASE + "\0", "this is not a YAML file"),
        ("#" * 2**20 + "\n", "is larger than 1,048,576 bytes"),
        ("a: &a [*a]", "is nested more than 16 deep"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "more than 50,000 values",
        ),
        (BASE + "  budgit: 1", "unknown key 'model.budgit': did you mean model.budget?"),
        (BASE + "Late-Labels: {}", "did you mean late_labels?"),
        (BASE + "metrics: {zzz: 1}", "the keys here are host, port"),
        (BASE + "gamma: 1", "`gamma` belongs indented under `model:`"),
        (BASE + "model.seed: 1", "`seed` belongs indented under `model:`"),
        (BASE + "records: {format: avro}", "`format` belongs indented under `records.events:`"),
        (BASE + "  topics: {}", "`topics` belongs at the top, not indented"),
        (BASE + "security.protocol: SSL", "a Kafka property belongs indented under `kafka:`"),
        (BASE + "topics: events", "topics must hold indented `key: value` lines"),
        (BASE.replace("binary", "ranking"), "model.task is 'ranking': expected one of binary, multiclass, regression"),
        (BASE.replace("fraud", "my model"), "name is 'my model': expected up to 200 letters, digits"),
        (BASE + "  budget: 1.5", "model.budget is '1.5': expected a whole number from 1 to 65536"),
        (BASE + "  gamma: 0,5", "model.gamma is '0,5': expected a number from 1e-12 to 1e+12"),
        (BASE + "  gamma: nan", "model.gamma is 'nan': expected a number"),
        (BASE + "  frozen: maybe", "model.frozen is 'maybe': expected true or false"),
        (BASE + "  classes: [a]", "model.classes is ['a']: expected a list of 2 to 256"),
        (BASE + "  learner: auto\n  gamma: 1", "model.gamma is for `learner: dualsgd` or `fogd`"),
        (BASE + "checkpoint: {interval: soon}", "checkpoint.interval: 'soon' is not a duration: write it like 500ms"),
        (BASE + "checkpoint: {interval: 0s}", "checkpoint.interval is '0s': expected a duration"),
        (BASE + "topics: {state: fraud.events}", "topics: fraud.events is named twice"),
        (with_property("a: ${NOT_SET_ANYWHERE}"), "kafka: 'a' refers to the environment variable NOT_SET_ANYWHERE"),
        (with_property("a: ${file:/no/such}"), "refers to 'file:/no/such', which can't be read: No such file"),
        (with_property("a: ${1}"), "has a reference that is not ${VAR}, ${VAR:-default} or ${file:PATH}"),
        (with_property("sasl: {mechanism: PLAIN}"), "kafka: 'sasl' needs a plain value"),
        (BASE + "records: {events: {format: avro}}", "schema_registry.url is missing"),
        (BASE + "records: {labels: {id: key}}", "records.labels describes topics.labels, which isn't set"),
        (BASE + "records: {events: {id: a..b}}", "records.events.id is 'a..b': expected a dotted path"),
        (BASE + "records: {events: {label: .}}", "records.events.label can't be the whole record"),
        (BASE + "records: {events: {label: id}}", "records.events.label and records.events.id are both 'id'"),
        (BASE + "records: {events: {envelope: debezium, label: y}}", "starts at the envelope: 'after.y'?"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_file(load, text, message):
    with pytest.raises(ConfigError, match=rf"c\.yaml: .*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        with_property(f"sasl.password:{SECRET}"),
        with_property(f"sasl.password={SECRET}: x"),
        with_property(f"sasl.password: @{SECRET}"),
        with_property(f"sasl.password: *{SECRET}"),
        with_property(f'sasl.password: "{SECRET}'),
        with_property(f"sasl.password: ${{{SECRET}}}"),
        with_property(f"sasl: {{password: {SECRET}}}"),
        BASE.replace(KAFKA, f"kafka: {{sasl.password:{SECRET}}}\n"),
        BASE.replace("unused:1", f"me:{SECRET}@unused:1"),
        BASE + f"sasl.password={SECRET}: x",
        BASE + f"  seed:\n    sasl.password: {SECRET}",
        BASE + f"schema_registry: https://me:{SECRET}@registry.invalid",
        BASE.replace("fraud", f"fraud\n  sasl.password:{SECRET}"),
        BASE + f"    KAFKA_PASSWORD={SECRET}",
        BASE + f"  classes:\n  - sasl.password: {SECRET}",
        BASE + f"sasl.password {SECRET}: x",
        BASE + f"serve:\n  host: a\n    token:{SECRET}",
        *(with_property(f"  sasl.oauthbearer.client.secret{sign}{SECRET}") for sign in (":", "=", " = ", " ")),
    ],
)
def test_a_mistyped_secret_is_not_repeated_in_the_error(load, text):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert SECRET not in str(raised.value)


def test_a_value_may_name_a_secret_if_it_is_one_or_is_in_quotes(load):
    config = load(with_property("sasl.oauthbearer.config: principal=a\n    token=b") + "  classes: [ok, 'token: lost']")
    assert config.kafka["sasl.oauthbearer.config"] == "principal=a token=b"
    assert config.model.classes == ("ok", "token: lost")


VALUES = st.recursive(
    st.sampled_from([None, "", ".", "1", "-1", "1e999", "9" * 5000, "²", "true", "7d", "debezium", "a,b", "${"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "url"]), inner, max_size=1),
    max_leaves=3,
)


@settings(
    derandomize=True, max_examples=300, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.sampled_from([path for path, _ in sections.settings()]), VALUES)
def test_any_value_for_any_key_is_taken_or_is_a_configuration_error(path, value):
    document = section = {"name": "n", "kafka": {"bootstrap.servers": "unused:1"}, "model": {"task": "binary"}}
    *parents, key = path.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
    section[key] = value
    try:
        outcome = config_from(document).name
    except ConfigError as error:
        outcome = str(error)
    assert 0 < len(outcome) < 300


def test_the_environment_gives_the_default_metrics_host_and_the_file_overrules_it(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_METRICS_HOST", "127.0.0.2")
    document = {"name": "a", "kafka": {"bootstrap.servers": "unused:1"}, "model": {"task": "binary"}}
    assert config_from(document).metrics.host == "127.0.0.2"
    assert config_from({**document, "metrics": {"host": "127.0.0.3"}}).metrics.host == "127.0.0.3"


def test_a_labels_topic_turns_late_labels_on_whatever_enabled_says(load):
    assert load(BASE + "topics: {labels: l}\nlate_labels: {enabled: false, ttl: 7d}").late_labels.enabled
