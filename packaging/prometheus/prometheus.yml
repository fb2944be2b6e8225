# The alert rules expect the job to be called localdb.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: localdb
    static_configs:
      - targets: ["127.0.0.1:9000"]
