global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: chancery
    scheme: https
    tls_config:
      ca_file: /secrets/ca.pem
      server_name: replica.chancery.internal
    static_configs:
      - targets: ["a:18080", "b:18080", "c:18080"]
