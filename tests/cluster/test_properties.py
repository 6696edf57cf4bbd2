"""Client properties that are refused, and those that are kept out of messages."""

import re
from pathlib import Path

import pytest

from streamlearn.errors import ConfigError
from streamlearn.kafka import clients
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.record_formats import registry_client
from streamlearn.kafka.secrets import Redactor, without_login
from streamlearn.kafka.transactions import TransactionalProducer
from tests.support.foreign import config_with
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
    ],
)
def test_a_secret_is_replaced_however_a_client_repeats_it(name, value, said, shown):
    assert Redactor({name: value})(said) == shown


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
