# Helm values that describe your cluster. All three guides use them.
image:
  repository: registry.example.com/streamlearn  # Where you pushed the image.
config:
  kafka:
    bootstrap.servers: kafka:9092               # Your brokers, as a pod reaches them.
serviceMonitor: {enabled: true}                 # Scraping. It needs the Prometheus Operator.
prometheusRule: {enabled: true}                 # The alerts. So do they.
dashboard: {enabled: true}                      # For Grafana's dashboard sidecar.
