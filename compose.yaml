# Kafka, a worker, traffic, Prometheus and Grafana on this machine: `docker compose up`, then
# open http://127.0.0.1:3000. `docker compose down --volumes` deletes all of it.
name: streamlearn

x-streamlearn: &streamlearn
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure

services:
  kafka:
    image: apache/kafka:4.2.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # The traffic is endless, so a topic keeps about 300 MB. The worker exempts its state topic.
      KAFKA_LOG_SEGMENT_BYTES: 50000000
      KAFKA_LOG_RETENTION_BYTES: 250000000
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 30s
      retries: 12

  worker:
    <<: *streamlearn
    depends_on:
      kafka: {condition: service_healthy}
    ports: ["127.0.0.1:9108:9108"]
    volumes:
      - ./deploy/compose/streamlearn.yaml:/etc/streamlearn/config.yaml:ro
      - checkpoints:/var/lib/streamlearn
      - compiled:/var/cache/streamlearn
    stop_grace_period: 45s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9108/readyz')"]
      interval: 5s
      start_period: 3m

  traffic:
    <<: *streamlearn
    depends_on:
      worker: {condition: service_healthy}
    volumes: ["./deploy/compose/streamlearn.yaml:/etc/streamlearn/config.yaml:ro"]
    entrypoint: [sh, -c]
    command:
      - >-
        python -m streamlearn.commands.demo.synthetic |
        streamlearn produce - --config /etc/streamlearn/config.yaml --rate 500

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # The alerts' links start with this. Left out, they would name the container.
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/streamlearn/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.3.1
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamlearn.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./deploy/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./deploy/compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/streamlearn.yaml:ro
      - ./deploy/helm/streamlearn/files/dashboard.json:/etc/grafana/dashboards/streamlearn.json:ro

volumes:
  kafka:
  checkpoints:
  compiled:
