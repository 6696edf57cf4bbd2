# Payments are scored at once. A chargeback arrives days later, and for a good payment nothing does.
#   fraud.events  {"id": "p1", "features": {"amount": 12.5, "country": "DE"}}
#   fraud.labels  {"id": "p1", "label": "fraud"}
name: fraud
kafka:
  bootstrap.servers: localhost:9092
topics:
  labels: fraud.labels  # With one shard, it may have any partitions and keys.
late_labels:
  window: 14d           # Longer than nearly all labels take. An event is learned when it ends, with its last label.
  default: ok           # The label of an event that got none. Leave it out if every event gets one.
  max_waiting: 2000000  # For each shard. If more events wait, a uniform sample of them is learned.
model:
  task: binary
  classes: [ok, fraud]
  flag_rate: 0.01       # Predict fraud for the highest 1% of scores. Or set `threshold`, a probability.
records:
  predictions:
    reasons: 3          # The fields that moved the score most, on each prediction of fraud.
