# Payments are scored at once, and chargebacks arrive weeks later.
#   fraud.events  {"id": "p1", "features": {"amount": 12.5, "country": "DE"}}
#   fraud.labels  {"id": "p1", "label": "fraud"}
name: fraud
kafka:
  bootstrap.servers: localhost:9092
topics:
  labels: fraud.labels  # With one shard, it may have any partitions and keys.
late_labels:
  ttl: 45d              # In record time. An event that has waited longer is never learned.
  max_waiting: 2000000  # For each shard. Past it, the oldest event stops waiting.
model:
  task: binary
  shards: 1
  classes: [ok, fraud]
