"""Requests to a Schema Registry, through Confluent's client."""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NamedTuple

# Importing this gives Protobuf's default pool Confluent's own files, which schemas use without listing them.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streamlearn.codecs.avro import PREDICTION_SCHEMA, avro_decoder
from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.protobuf import protobuf_decoder
from streamlearn.codecs.record import SchemaDecoder
from streamlearn.config.settings import EnvelopeName
from streamlearn.errors import BrokerError, ConfigError, quoted
from streamlearn.kafka.secrets import Redactor, login_in, without_login

# By format: the registry's name for it, and what makes a topic's decoder from a schema and its references.
_FORMATS: dict[str, tuple[str, Callable[[str, dict[str, str], "InputTopic"], SchemaDecoder]]] = {
    "avro": ("AVRO", lambda schema, references, topic: avro_decoder(schema, references, topic.label, topic.copies)),
    "protobuf": (
        "PROTOBUF",
        lambda schema, files, topic: protobuf_decoder(schema, files, topic.envelope, topic.label, topic.is_labels),
    ),
    "json_schema": ("JSON", lambda *_: SchemaDecoder(read_json, lambda values, skip: [text[skip:] for text in values])),
}
# The client's own retries would hide an outage, and its default is to wait for ever.
_DEFAULTS = {"timeout": "5", "max.retries": "0"}
_NUMBERS = (
    "timeout",
    "cache.capacity",
    "cache.latest.ttl.sec",
    "max.retries",
    "retries.wait.ms",
    "retries.max.wait.ms",
)
# The registry's codes for no such subject, version and schema. A bare 404 may be a proxy's, or a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_MAX_REFERENCES = 256
# How the registry says that a login may not make a request, or that it knows no such request.
_NOT_OFFERED = (403, 404, 405, 501)
# What a subject starts with if it is in a context, as in `:.east:orders-value`.
_CONTEXT = re.compile(r":\.[^:]*:")


class RegistryError(BrokerError):
    """The registry didn't answer, or refused. That says nothing against the record in hand."""


class NoSchema(Exception):
    """The registry answered, and has no schema that can read the record."""


class InputTopic(NamedTuple):
    """What reading a topic's records depends on besides their schema."""

    subject: str
    format: str
    envelope: EnvelopeName
    label: str
    # Whether predictions copy fields from its records.
    copies: bool = False
    is_labels: bool = False


class SchemaKey(NamedTuple):
    """Each of a registry's contexts counts its own ids, so an id names a schema only together with a topic."""

    topic: InputTopic
    id: int | uuid.UUID


class RegistryClient:
    """Each call blocks for up to the `timeout` property a request, and raises RegistryError."""

    def __init__(self, properties: dict[str, str]) -> None:
        """Doesn't connect. Raises ConfigError."""
        self.address = without_login(properties["url"])
        self._redact = Redactor(properties)
        settings: dict[str, Any] = _DEFAULTS | properties | {"url": self.address}
        if not self.address.startswith(("http://", "https://")):
            raise ConfigError("schema_registry.url must start with http:// or https://")
        if login := login_in(properties["url"]):
            settings.setdefault("basic.auth.user.info", login)
        try:
            numbers = {key: float(settings[key]) for key in _NUMBERS if key in settings}
            self._client = SchemaRegistryClient(settings | numbers)
        except (TypeError, ValueError, OSError) as error:
            raise ConfigError(f"schema_registry: {self._redact(str(error))}") from None

    def ping(self) -> None:
        with self._asking("listing its schema types"):
            self._client.get_schema_types()

    def decoder(self, key: SchemaKey) -> SchemaDecoder:
        """Raises NoSchema too."""
        topic = key.topic
        kind, make = _FORMATS[topic.format]
        form = "serialized" if topic.format == "protobuf" else None
        with self._asking(
            f"fetching schema {key.id}", f"the registry has no schema {key.id}, or none that it refers to"
        ):
            schema = self._schema(key, form)
            text = self._text_of(schema)
            if (found := schema.schema_type or "AVRO") != kind:
                raise NoSchema(f"schema {key.id} is of type {quoted(found)}, and the topic's format is {topic.format}")
            references: dict[str, str] = {}
            if schema.references and topic.format != "json_schema":
                self._collect(schema, self._context(key), form, references, set())
        try:
            return make(text, references, topic)
        except Exception as error:
            raise NoSchema(f"schema {key.id} can't be used: {quoted(str(error), 200)}") from None

    def prediction_schema_id(self, subject: str, *, register: bool) -> int | None:
        """Looking comes first, so that a worker needs no right to write where the schema is in place."""
        schema = Schema(json.dumps(PREDICTION_SCHEMA), "AVRO")
        try:
            with self._asking(f"looking up subject {subject}", "absent"):
                return self._client.lookup_schema(subject, schema).schema_id
        except NoSchema:
            with self._asking(f"registering the predictions' schema as {subject}"):
                return self._client.register_schema(subject, schema) if register else None

    def _schema(self, key: SchemaKey, form: str | None) -> Schema:
        """Given the topic's subject, the registry looks for the id in every context that has that subject."""
        if isinstance(key.id, uuid.UUID):
            return self._client.get_schema_by_guid(str(key.id), fmt=form)
        try:
            return self._client.get_schema(key.id, key.topic.subject, form)
        except SchemaRegistryError as error:
            if error.error_code not in _NOT_FOUND and error.http_status_code != HTTPStatus.FORBIDDEN:
                raise
        # The producer may name its subjects after its records. Not every registry then looks further by itself, and
        # the login may have no right to the topic's subject.
        return self._client.get_schema(key.id, fmt=form)

    def _context(self, key: SchemaKey) -> str:
        """The prefix of the context that the schema is in. Without one, the registry searches for each reference."""
        if isinstance(key.id, uuid.UUID):
            return ""
        try:
            subjects = self._client.get_subjects_by_schema_id(key.id, key.topic.subject, deleted=True)
        except SchemaRegistryError as error:
            if error.http_status_code not in _NOT_OFFERED:
                raise
            return ""
        return _context_of(subjects[0]) if subjects else ""

    def _collect(self, schema: Schema, context: str, form: str | None, found: dict[str, str], seen: set[str]) -> None:
        """A reference that names no context is in the `context` of the schema that makes it."""
        for reference in schema.references or ():
            if (name := str(reference.name)) in seen:
                continue
            seen.add(name)
            if len(seen) > _MAX_REFERENCES:
                raise NoSchema(f"the schema refers to more than {_MAX_REFERENCES} others")
            subject = str(reference.subject)
            subject = subject if _context_of(subject) else context + subject
            referred = self._client.get_version(subject, reference.version or "latest", True, form)
            self._collect(referred.schema, _context_of(referred.subject or subject), form, found, seen)
            found[name] = self._text_of(referred.schema)

    def _text_of(self, schema: Schema) -> str:
        if not schema.schema_str:
            # The client has kept this answer, and would never ask again.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            raise ValueError("the answer holds no schema")
        return schema.schema_str

    @contextmanager
    def _asking(self, doing: str, if_absent: str | None = None) -> Iterator[None]:
        try:
            yield
        except NoSchema:
            raise
        except Exception as error:
            # The client passes on whatever its HTTP, TLS, OAuth and JSON libraries raise.
            if if_absent and isinstance(error, SchemaRegistryError) and error.error_code in _NOT_FOUND:
                raise NoSchema(if_absent) from None
            cause = self._redact(str(error) or type(error).__name__)[:300]
            raise RegistryError(f"the Schema Registry at {self.address} failed in {doing}: {cause}") from None


def _context_of(subject: str) -> str:
    found = _CONTEXT.match(subject)
    return found[0] if found else ""
