# The worker and the traffic generator of compose.yaml.
name: demo
kafka:
  bootstrap.servers: kafka:19092
model:
  task: binary
metrics:
  # All of the container's interfaces. Compose publishes the port on loopback only.
  host: 0.0.0.0
