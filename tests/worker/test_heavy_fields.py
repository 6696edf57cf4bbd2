import pytest
from streamlearn.worker.heavy_fields import count_heavy_fields, watch_heavy_fields

from streamlearn.observe.metrics import PartitionMetrics
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import settings_for
from tests.support.events import messages_of, ring_events
from tests.support.shop import shop_events, shop_settings


@pytest.mark.parametrize(
    ("settings", "events", "field"),
    [
        (settings_for(), ring_events(3000), "x"),
        (settings_for(learner="auto"), ring_events(3000), "x"),
        (shop_settings(), shop_events("binary", 3000), "note"),
        (shop_settings(), shop_events("binary", 3000), "merchant"),
    ],
    ids=["without weights", "a number", "text", "an id"],
)
def test_a_field_that_counts_is_watched_and_stays_so_when_it_goes_missing(settings, events, field):
    pipeline = Pipeline(Shard(settings))
    series = PartitionMetrics(pipeline.shard.report())

    def commit(records, now_s):
        for batch in pipeline.process(messages_of(records)).batches:
            count_heavy_fields(batch.features, series)
        watch_heavy_fields(pipeline.shard.model, series, now_s)

    commit(events[:1000], 0)
    assert series.values["field_weight", field] > 0.1
    assert "request" not in series.fields
    commit(events[1000:1500], 10)
    present = sum(field in event["features"] for event in events[1000:1500])
    assert series.values["field_events", field] == present > 400
    commit([event | {"features": event["features"] | {field: None}} for event in events[1500:]], 20)
    assert series.values["field_events", field] == present
