"""Client properties that are refused, and those that are kept out of messages."""

import base64
import logging
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from confluent_kafka import Producer

from streamlearn.errors import BrokerError, ConfigError
from streamlearn.kafka import clients
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.record_formats import registry_client
from streamlearn.kafka.secrets import Redactor, without_login
from streamlearn.kafka.transactions import TransactionalProducer
from tests.support.foreign import config_with
from tests.support.registry import LoopbackRegistry
from tests.support.servers import wait_until

PAGE = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
GUARDED = {
    name: tuple(re.findall(r"`(.+?)`", allowed))
    for names, allowed in re.findall(r"^\| (`.*`) \| (.*) \|$", PAGE.partition("that are refused")[2], re.MULTILINE)
    for name in re.findall(r"`(.+?)`", names)
}


def clients_with(properties):
    return clients.Clients(config_with(kafka={"bootstrap.servers": "unused:1", **properties}))


def test_the_manual_lists_every_guarded_property_with_what_it_allows():
    assert {name: allowed for name, (allowed, _) in clients._GUARDED.items()} == GUARDED


@pytest.mark.parametrize("name", [*GUARDED, "topic.acks"])
def test_a_property_that_would_break_a_guarantee_is_refused_by_name(name):
    with pytest.raises(ConfigError, match=rf"kafka: {name} can.*, because"):
        clients_with({name: "1"})
    for value in GUARDED.get(name, ()):
        clients_with({name: value.upper()})


@pytest.mark.parametrize("name", ["socket.timeout.ms", "message.timeout.ms", "delivery.timeout.ms"])
def test_a_longer_time_out_lengthens_the_transactions_instead_of_being_refused(broker, name):
    cluster = Cluster(config_with(kafka={"bootstrap.servers": broker.address, name: "30000"}))
    assert wait_until(TransactionalProducer(cluster, 1_000_000).prepare, "a transactional id")


def test_oauth_settings_reach_the_client_unchanged():
    oauth = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.client.id": "worker",
        "sasl.oauthbearer.client.secret": "0c5e91d7",
        "sasl.oauthbearer.token.endpoint.url": "https://login.invalid/token",
    }
    made = clients_with(oauth)
    assert oauth.items() <= made.make(dict, {}, {}).items()
    assert made.redact("0c5e91d7 at https://login.invalid/token") == "[redacted] at https://login.invalid/token"


@pytest.mark.parametrize(
    ("name", "value", "said", "shown"),
    [
        ("sasl.password", "correct-horse", "xcorrect-horsex", "x[redacted]x"),
        ("sasl.password", "a", "a bad password: a", "[redacted] bad password: [redacted]"),
        ("ssl.key.pem", "-----BEGIN\nMIGHAgEAMBMG\n-----END", "line MIGHAgEAMBMG", "line [redacted]"),
        ("sasl.oauthbearer.config", "principal=a key=0c5e91d7", "at: 0c5e91d7", "at: [redacted]"),
        ("bearer.auth.token", "eyJhbGciOi", "Bearer eyJhbGciOi", "Bearer [redacted]"),
        ("basic.auth.user.info", "me:0c5e91d7", "0c5e91d7 Basic bWU6MGM1ZTkxZDc=", "[redacted] Basic [redacted]"),
        ("proxy", "http://me:p%40ssword@proxy", "p%40ssword p@ssword", "[redacted] [redacted]"),
        ("sasl.password", 'a/b é"&c', r"a\/b \u00E9\"\u0026c, a%2Fb+%C3%A9%22%26c", "[redacted], [redacted]"),
        ("sasl.password", "a<b&c", "<p>a&lt;b&amp;c</p>", "<p>[redacted]</p>"),
        ("sasl.password", "correct-horse", "cut short: correct-ho", "cut short: [redacted]"),
        ("bearer.auth.client.secret", "0c5e91d7", "the login was OjBjNWU5MWQ3.", "the login was [redacted]."),
        ("url", "http://registry", "Bearer 2YotnFZFEjr1 or eyJhbGciOiJ9.e30.c2ln", "Bearer [redacted] or [redacted]"),
    ],
)
def test_a_secret_is_replaced_however_a_client_repeats_it(name, value, said, shown):
    assert Redactor({name: value})(said) == shown


def test_a_token_endpoint_that_echoes_the_login_leaves_no_secret_in_the_log_or_an_error(broker, monkeypatch, caplog):
    secret = 'Zq8~/+é"0c5e91d7'
    login = base64.b64encode(f"me:{secret}".encode()).decode()
    monkeypatch.setattr(logging.getLogger("streamlearn"), "handlers", [caplog.handler])
    caplog.set_level(logging.DEBUG, "streamlearn")
    with LoopbackRegistry() as endpoint:
        endpoint.fault = (401, {"error": "invalid_client", "error_description": f"{login} {quote(secret)} {secret}"})
        client = {"client.id": "me", "client.secret": secret}
        oidc = client | {"method": "oidc", "token.endpoint.url": endpoint.url}
        kafka = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", "debug": "security"}
        kafka |= {f"sasl.oauthbearer.{key}": value for key, value in oidc.items()}
        producer = clients_with(kafka | {"bootstrap.servers": broker.address}).make(Producer, {}, {})
        wait_until(lambda: producer.poll(0.01) is None or caplog.text.count("invalid_client") > 1, "the refusal")
        bearer = client | {"credentials.source": "OAUTHBEARER", "issuer.endpoint.url": endpoint.url}
        bearer |= dict.fromkeys(["scope", "logical.cluster", "identity.pool.id"], "any")
        registry = {"url": endpoint.url} | {f"bearer.auth.{key}": value for key, value in bearer.items()}
        with pytest.raises(BrokerError, match="invalid_client") as raised:
            registry_client(config_with(schema_registry=registry)).ping()
    for text in (caplog.text, str(raised.value)):
        assert "[redacted] [redacted] [redacted]" in text
        assert "0c5e91d7" not in text


def test_logins_are_taken_out_of_urls_whatever_the_password_holds():
    assert without_login("https://me:a/b,c#d@e@one:1, https://me:x@two/p") == "https://one:1, https://two/p"


@pytest.mark.parametrize(
    "properties",
    [
        {"url": "me:0c5e91d7@registry.invalid"},
        {"url": "ftp://me:0c5e91d7@registry.invalid"},
        {"url": "http://registry.invalid", "basic.auth.user.info": "0c5e91d7"},
        {"url": "http://registry.invalid", "basic.auth.userinfo": "me:0c5e91d7"},
        {"url": "http://registry.invalid", "timeout": "soon"},
        {"url": "http://registry.invalid", "ssl.ca.location": "/no/such/file"},
    ],
)
def test_a_bad_registry_setting_is_a_configuration_error_without_the_secret(properties):
    with pytest.raises(ConfigError, match="schema_registry") as raised:
        registry_client(config_with(schema_registry=properties))
    assert "0c5e91d7" not in str(raised.value)
