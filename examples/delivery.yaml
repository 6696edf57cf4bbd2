name: delivery             # Reads delivery.events, and writes delivery.predictions.
kafka:
  bootstrap.servers: 127.0.0.1:9092
topics:
  labels: delivery.labels  # The minutes that each order took.
model:
  task: regression
features:
  entities: [restaurant]   # An id whose recent orders the model remembers.
late_labels:
  ttl: 6h                  # Forget an order that isn't delivered by then.
  void: [cancelled]        # Such an order has no time to learn.
records:
  predictions:
    quantiles: [0.5, 0.9]  # Add the usual time, and one that 90% of orders keep.
    interval: 0.9          # Add a range that holds 90% of the real times.
