# A job fits the history on a Dask cluster; a consumer then takes that model and keeps learning
# from a drifting Kafka topic. See docs/deployment.md.
name: streamopt

x-python: &python
  build:
    context: .
    dockerfile: workers/Dockerfile
  init: true
  restart: unless-stopped

services:
  # Whoever can reach port 8786 can run code on the cluster, so it is not published.
  scheduler:
    <<: *python
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    ports: ["127.0.0.1:8787:8787"]
    healthcheck: &probe
      test: [CMD, python, -m, workers.probe, "http://127.0.0.1:8787/health"]
      interval: 5s
      timeout: 5s
      retries: 6
      start_period: 30s

  worker:
    <<: *python
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 2 --memory-limit 2GiB
      --dashboard-address 127.0.0.1:8790
    deploy:
      replicas: 2
    volumes: ["history:/history:ro"]
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, python, -m, workers.probe, "http://127.0.0.1:8790/health"]

  history:
    <<: *python
    command: python -m workers.producer history /history
    restart: "no"
    volumes: ["history:/history"]

  job:
    <<: *python
    command: >-
      python -m workers.job /history --target late --scheduler tcp://scheduler:8786
      --checkpoint /state/fit --output /state/batch.model
    restart: on-failure:5
    volumes: ["history:/history:ro", "state:/state"]
    depends_on:
      history: {condition: service_completed_successfully}
      worker: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
    # The consumer's checkpoint holds offsets, so the topic must outlive the container too.
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 10s
      timeout: 15s
      retries: 6
      start_period: 30s

  producer:
    <<: *python
    command: python -m workers.producer topic kafka:9092 orders
    depends_on:
      kafka: {condition: service_healthy}

  consumer:
    <<: *python
    command: >-
      python -m workers.consumer kafka://kafka:9092/orders --target late
      --init /state/batch.model --checkpoint /state/stream --output /state/online.model
      --metrics 0.0.0.0:9108
    ports: ["127.0.0.1:9108:9108"]
    volumes: ["state:/state"]
    depends_on:
      job: {condition: service_completed_successfully}
      producer: {condition: service_started}
    healthcheck:
      <<: *probe
      test: [CMD, python, -m, workers.probe, "http://127.0.0.1:9108/health"]

volumes:
  history:
  state:
  kafka:
