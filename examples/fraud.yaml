name: fraud                       # Reads fraud.events, and writes fraud.predictions.
kafka:
  bootstrap.servers: 127.0.0.1:9092
topics:
  labels:                         # A topic for each source of labels.
    - fraud.chargebacks
    - fraud.verdicts
model:
  task: binary
  classes: [0, 1]                 # The second class is the one to flag.
  flag_rate: 0.01                 # The review budget: 1% of payments.
features:
  entities: [customer, terminal]  # Ids whose recent payments the model remembers.
late_labels:
  window: 14d                     # How long a chargeback may take.
  default: 0                      # The label of a payment that got none by then.
  void: [blocked]                 # A blocked payment shows nothing either way.
records:
  events:
    value: features.amount        # Review the costliest fraud, not the likeliest.
  predictions:
    reasons: 3                    # Tell the reviewer which fields mattered most.
    reasons_for: all              # And keep them for approved payments too.
