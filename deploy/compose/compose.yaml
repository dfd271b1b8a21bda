# Three replicas, an Envoy, Prometheus and Grafana on one machine: see docs/deployment.md.
name: chancery

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-chancery: &chancery
  <<: *confined
  image: chancery:local
  # No registry has this image, and one of that name would be a stranger's.
  pull_policy: never

x-client: &client
  CHANCERY_SERVER: https://a:18080,https://b:18080,https://c:18080
  CHANCERY_CA_CERT: /secrets/ca.pem
  CHANCERY_TOKEN_FILE: /secrets/root.token

x-replica: &replica
  <<: *chancery
  restart: unless-stopped
  stop_grace_period: 60s
  environment: *client
  depends_on:
    secrets: { condition: service_completed_successfully }
  networks:
    default: { aliases: [chancery] }
  healthcheck:
    test: [CMD, chancery, cluster, --server, "https://localhost:18080"]
    interval: 5s
    start_period: 60s

services:
  # Runs at each `up`: makes what is missing, and renews the certificates.
  secrets:
    <<: *chancery
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    pull_policy: build
    entrypoint: [sh, /secrets.sh]
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    volumes:
      - ./secrets.sh:/secrets.sh:ro
      - authority:/out/authority
      - replica-secrets:/out/replica
      - envoy-secrets:/out/envoy
      - prometheus-secrets:/out/prometheus
      - grafana-secrets:/out/grafana

  a:
    <<: *replica
    command: [serve, --name=a, --config=/chancery.yaml]
    volumes: [data-a:/var/lib/chancery, replica-secrets:/secrets:ro, ./chancery.yaml:/chancery.yaml:ro]
    ports: ["127.0.0.1:18000:18000", "127.0.0.1:18080:18080"]
  b:
    <<: *replica
    command: [serve, --name=b, --config=/chancery.yaml]
    volumes: [data-b:/var/lib/chancery, replica-secrets:/secrets:ro, ./chancery.yaml:/chancery.yaml:ro]
    ports: ["127.0.0.1:18001:18000", "127.0.0.1:18081:18080"]
  c:
    <<: *replica
    command: [serve, --name=c, --config=/chancery.yaml]
    volumes: [data-c:/var/lib/chancery, replica-secrets:/secrets:ro, ./chancery.yaml:/chancery.yaml:ro]
    ports: ["127.0.0.1:18002:18000", "127.0.0.1:18082:18080"]

  # Gives Envoy something to serve, unless the snapshot exists.
  example:
    <<: *chancery
    entrypoint: [sh, -c, "chancery history edge --last 1 || chancery apply -f /edge.yaml --if-version 0"]
    environment:
      <<: *client
      CHANCERY_RETRY_FOR: 60s
    volumes: [replica-secrets:/secrets:ro, ./edge.yaml:/edge.yaml:ro]
    depends_on:
      a: { condition: service_healthy }
      b: { condition: service_healthy }
      c: { condition: service_healthy }

  envoy:
    <<: *confined
    image: envoyproxy/envoy:v1.40.2
    entrypoint: [envoy, --config-path, /secrets/bootstrap.yaml, --disable-hot-restart]
    user: "101:101"
    restart: unless-stopped
    volumes: [envoy-secrets:/secrets:ro]
    ports: ["127.0.0.1:10000:10000"]
    depends_on:
      secrets: { condition: service_completed_successfully }

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-secrets:/secrets:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      secrets: { condition: service_completed_successfully }

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    user: "472:0"
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    tmpfs: [/tmp]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/chancery.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/chancery.yml:ro
      - ../grafana:/dashboards:ro
      - grafana-secrets:/secrets:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      secrets: { condition: service_completed_successfully }

volumes:
  data-a:
  data-b:
  data-c:
  prometheus:
  grafana:
  authority:
  replica-secrets:
  envoy-secrets:
  prometheus-secrets:
  grafana-secrets:
