name: shop                   # Reads shop.events, and writes shop.predictions.
kafka:
  bootstrap.servers: 127.0.0.1:9092
topics:
  labels: shop.labels        # Whether each checkout's payment failed.
model:
  task: binary
  flag_rate: 0.05            # The share that you flag today.
records:
  events:
    compare: old_score       # Your present model's score. It is no feature.
    value: features.amount
quality:
  segments: [city, channel]  # Also report by each value of these fields.
