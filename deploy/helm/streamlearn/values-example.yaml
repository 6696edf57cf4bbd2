# A start for your own values: helm upgrade --install fraud deploy/helm/streamlearn --values FILE
image:
  repository: streamlearn
config:
  kafka:
    bootstrap.servers: kafka:9092
  model:
    task: binary
