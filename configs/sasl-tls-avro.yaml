# A cluster with SASL over TLS, and Avro in and out. It needs: pip install 'streamlearn[registry]'
# docs/security.md lists the ACLs.
name: fraud
kafka:
  bootstrap.servers: ${KAFKA_BROKERS}
  security.protocol: SASL_SSL
  ssl.ca.location: ${SECRETS_DIR:-/etc/streamlearn-secrets}/ca.crt  # Leave it out for a public authority.
  sasl.mechanism: SCRAM-SHA-512
  sasl.username: ${KAFKA_USERNAME}
  sasl.password: ${KAFKA_PASSWORD}  # Or from a mounted file: ${file:/etc/streamlearn-secrets/password}
schema_registry:
  url: ${REGISTRY_URL}
  basic.auth.user.info: ${REGISTRY_USERNAME}:${REGISTRY_PASSWORD}
topics:
  events: payments
records:
  events:
    format: avro
    id: payment_id
    label: is_fraud
    features: .
  predictions:
    format: avro  # Registered as fraud.predictions-value.
    copy_headers: [traceparent]
model:
  task: binary
