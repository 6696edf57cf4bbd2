name: clicks             # Reads clicks.events, and writes clicks.predictions.
kafka:
  bootstrap.servers: 127.0.0.1:9092
topics:
  labels: clicks.labels  # The clicks themselves.
  partitions: 12         # Used only if the topics have to be created.
model:
  task: binary
  classes: [0, 1]
features:
  categorical: [advert]  # These numbers are ids, not quantities.
late_labels:
  window: 15m            # How long a click may take.
  default: 0             # The label of an impression that got none by then.
records:
  events:
    weight: weight       # How many impressions this one stands for.
