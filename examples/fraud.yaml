name: fraud                       # Reads fraud.events, and writes fraud.predictions.
kafka:
  bootstrap.servers: 127.0.0.1:9092
topics:
  labels: fraud.labels            # Chargebacks have a topic of their own.
model:
  task: binary
  classes: [0, 1]                 # The second class is the one to flag.
  flag_rate: 0.01                 # The review budget: 1% of payments.
features:
  entities: [customer, terminal]  # Ids whose recent payments the model remembers.
late_labels:
  window: 14d                     # How long a chargeback may take.
  default: 0                      # The label of a payment that got none by then.
records:
  predictions:
    reasons: 3                    # Tell the reviewer which fields mattered most.
