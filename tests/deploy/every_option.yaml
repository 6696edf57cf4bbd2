# Chart values that turn on every template and every optional block.
config:
  name: card.fraud
  kafka:
    bootstrap.servers: kafka.streams:9093
    security.protocol: SASL_SSL
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: fraud
    sasl.password: ${KAFKA_PASSWORD}
    ssl.ca.location: /etc/streamlearn-secrets/ca.crt
    enable.ssl.certificate.verification: true
    socket.send.buffer.bytes: 2000000
  topics: {events: payments, labels: chargebacks, partitions: 4}
  late_labels: {ttl: 30d, max_waiting: 5000000}
  model: {task: binary, classes: ["no", "yes"], learner: dualsgd, lam: 0.00001, start_from: "s3://models/a.ckpt"}
  checkpoint: {interval: 5m, dir: "s3://models/fraud", history: 30d}
  serve: {port: 8000, token: "${SERVE_TOKEN}"}
serve:
  enabled: true
  replicaCount: 3
  existingSecret: serve-login
  resources: {limits: {memory: 2Gi}}
  service: {type: LoadBalancer, port: 80, annotations: {note: text}}
existingSecret: kafka-login
mountedSecret: kafka-ca
image: {repository: team/streamlearn, digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
imagePullSecrets: [{name: pull}]
commonLabels: {team: risk}
podLabels: {tier: "1"}
podAnnotations: {note: "true"}
serviceAccount: {annotations: {note: text}}
service: {annotations: {note: text}}
persistence: {enabled: true, accessModes: [ReadWriteMany], storageClass: shared}
extraEnv: [{name: TZ, value: UTC}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
nodeSelector: {kubernetes.io/arch: amd64}
tolerations: [{key: spot, operator: Exists}]
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {team: risk}}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {team: risk}}
priorityClassName: high
podDisruptionBudget: {enabled: true}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule:
  enabled: true
  labels: {release: prometheus}
  disabled: [StreamlearnDrift]
  runbookUrl: https://wiki.example/alerts.md
dashboard: {enabled: true, annotations: {grafana_folder: Models}}
keda: {enabled: true, lagThreshold: 2000000, triggerAuthentication: kafka, metadata: {sasl: scram_sha512, tls: enable}}
