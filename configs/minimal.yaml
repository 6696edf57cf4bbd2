# What a worker needs. It reads fraud.events and writes fraud.predictions.
name: fraud
kafka:
  bootstrap.servers: localhost:9092
model:
  task: binary  # binary, multiclass or regression
