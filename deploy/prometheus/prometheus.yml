# Scrapes each replica's admin port. The targets are those of `chancery dev`; list your own replicas, not their
# shared DNS name, so that each keeps its own series. The rules and dashboards expect the job name `chancery`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: chancery
    static_configs:
      - targets: ["127.0.0.1:18080", "127.0.0.1:18081", "127.0.0.1:18082"]
