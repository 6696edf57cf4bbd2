# Two tables captured by Debezium, with or without the JSON converter's schema wrapper.
#   loans     {"op": "c", "after": {"loan_id": 1, "amount": 900.0, "purpose": "car"}, "source": {"ts_ms": ...}}
#   outcomes  {"op": "c", "after": {"loan_id": 1, "defaulted": false}, "source": {"ts_ms": ...}}
# Each table has a key of its own, so an outcome may be in any partition. With one shard, that is no matter.
# The connector needs value.converter.replace.null.with.default=false if `defaulted` has a default, and without the
# wrapper decimal.handling.mode=double. docs/records.md has the settings for Avro and Protobuf.
name: loans
kafka:
  bootstrap.servers: localhost:9092
topics:
  events: bank.public.loans
  labels: bank.public.outcomes
records:
  events:
    envelope: debezium  # The features are then `after`, and the time is `source.ts_ms`.
    id: after.loan_id
  labels:
    label: after.defaulted
model:
  task: binary
