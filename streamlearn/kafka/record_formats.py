"""The `records` section at work: a deployment's decoder and encoder, joined to its Schema Registry."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from streamlearn.codecs.decoder import Decoder, FormatReader
from streamlearn.codecs.json.predictions import encode_predictions
from streamlearn.codecs.messages import Messages
from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError, ConfigError
from streamlearn.records import LABELS, Batch, Predictions

if TYPE_CHECKING:
    from streamlearn.kafka.registry_client import RegistryClient


def registry_client(config: Config) -> "RegistryClient":
    """Raises ConfigError."""
    try:
        from streamlearn.kafka.registry_client import RegistryClient
    except ImportError:
        raise ConfigError("formats other than json need an extra: pip install 'streamlearn[registry]'") from None
    return RegistryClient(config.schema_registry)


def prediction_subject(config: Config) -> str:
    return f"{config.topics.predictions}-value"


class RecordFormats:
    """Holds messages back while the registry owes a schema that they or their predictions need. For one thread."""

    def __init__(self, config: Config, on_registry_error: Callable[[], None] = lambda: None) -> None:
        """Doesn't connect yet. Raises ConfigError."""
        self._registry = None
        readers: dict[int, FormatReader] = {}
        if config.records.needs_registry:
            client = registry_client(config)
            from streamlearn.kafka.registry import Registry
            from streamlearn.kafka.registry_client import InputTopic

            self._registry = Registry(client, on_registry_error)
            for source, name in enumerate(config.topics.inputs):
                layout = config.records.labels if source >= LABELS else config.records.events
                if layout.format != "json":
                    copies = source < LABELS and bool(config.records.predictions.copy_fields)
                    topic = InputTopic(
                        f"{name}-value", layout.format, layout.envelope, layout.label, copies, source >= LABELS
                    )
                    readers[source] = FormatReader(
                        partial(self._registry.read, topic), partial(self._registry.to_json, topic)
                    )
        segments = config.shard_settings.quality.segments
        self.decoder = Decoder(config.features, config.records, readers, config.topics.labels, segments)
        self._subject = prediction_subject(config) if config.records.predictions.format == "avro" else None

    @property
    def answers(self) -> int:
        """When this has grown, records that had to wait are worth another try."""
        return self._registry.answers if self._registry else 0

    def parse(self, messages: Messages) -> Messages:
        """As many of the first records as can be read, and their predictions written, now. Never blocks."""
        if self._registry and self._subject and not self._registry.prediction_prefix(self._subject):
            return messages[:0]
        return self.decoder.parse(messages)

    def parse_all(self, messages: Messages, patience_s: float) -> Messages:
        """Blocks, and registers nothing. Raises BrokerError once the registry has given nothing for `patience_s`."""
        while True:
            answers, deadline_s = self.answers, time.monotonic() + patience_s
            if len(parsed := self.decoder.parse(messages)) == len(messages):
                return parsed
            while self._registry and self.answers == answers:
                if time.monotonic() > deadline_s:
                    raise self._registry.failure or BrokerError(
                        f"the Schema Registry gave nothing for {patience_s:g} s"
                    )
                time.sleep(0.01)

    def encode(self, batch: Batch, predictions: Predictions, copied: Sequence[Any]) -> list[bytes]:
        """The predictions for messages from `parse`, in the configured format."""
        if not (self._registry and self._subject):
            return encode_predictions(batch, predictions, copied)
        from streamlearn.codecs import avro

        prefix = self._registry.prediction_prefix(self._subject)
        assert prefix
        return avro.encode_predictions(prefix, batch, predictions, copied)
