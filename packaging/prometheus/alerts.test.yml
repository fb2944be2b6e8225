# In each test one node must raise the alert, and not before its time. The other comes close, and must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="localdb", instance="failing"}', values: "1 0x9"}
      - {series: 'up{job="localdb", instance="sound"}', values: "1 0 1x8"}
    alert_rule_test:
      - {alertname: LocalDbNodeDown, eval_time: 1m, exp_alerts: []}
      - alertname: LocalDbNodeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: localdb, instance: failing}
            exp_annotations:
              summary: The node does not answer, or is not scraped
              runbook: docs/runbooks/alerts.md#localdbnodedown

  - interval: 1m
    input_series:
      - {series: 'localdb_health{job="localdb", instance="failing"}', values: "0 2x9"}
      - {series: 'localdb_health{job="localdb", instance="sound"}', values: "1x9"}
    alert_rule_test:
      - {alertname: LocalDbUnhealthy, eval_time: 1m, exp_alerts: []}
      - alertname: LocalDbUnhealthy
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: localdb, instance: failing}
            exp_annotations:
              summary: The node is unhealthy
              runbook: docs/runbooks/alerts.md#localdbunhealthy

  - interval: 1m
    input_series:
      - {series: 'localdb_health{job="localdb", instance="failing"}', values: "1x14 2 1x20"}
      - {series: 'localdb_health{job="localdb", instance="sound"}', values: "1x19 0 1x15"}
    alert_rule_test:
      - {alertname: LocalDbDegraded, eval_time: 29m, exp_alerts: []}
      - alertname: LocalDbDegraded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: The node has not been healthy for half an hour
              runbook: docs/runbooks/alerts.md#localdbdegraded

  - interval: 1m
    input_series:
      - {series: 'localdb_sync_paired{job="localdb", instance="failing"}', values: "1x9"}
      - {series: 'localdb_sync_connected{job="localdb", instance="failing"}', values: "1 0x9"}
      - {series: 'localdb_sync_paired{job="localdb", instance="sound"}', values: "0x9"}
      - {series: 'localdb_sync_connected{job="localdb", instance="sound"}', values: "0x9"}
    alert_rule_test:
      - {alertname: LocalDbPeerDisconnected, eval_time: 2m, exp_alerts: []}
      - alertname: LocalDbPeerDisconnected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: The node has lost its peer
              runbook: docs/runbooks/alerts.md#localdbpeerdisconnected

  - interval: 1m
    input_series:
      - {series: 'localdb_sync_connected{job="localdb", instance="failing"}', values: "1x14"}
      - {series: 'localdb_sync_paused{job="localdb", instance="failing"}', values: "1x3 0x10"}
      - {series: 'localdb_sync_backlog{job="localdb", instance="failing"}', values: "0x3 5x10"}
      - {series: 'localdb_sync_rounds_sent_total{job="localdb", instance="failing"}', values: "9x14"}
      - {series: 'localdb_sync_connected{job="localdb", instance="sound"}', values: "1x14"}
      - {series: 'localdb_sync_paused{job="localdb", instance="sound"}', values: "0x14"}
      - {series: 'localdb_sync_backlog{job="localdb", instance="sound"}', values: "5x14"}
      - {series: 'localdb_sync_rounds_sent_total{job="localdb", instance="sound"}', values: "0+60x14"}
    alert_rule_test:
      - {alertname: LocalDbSyncStalled, eval_time: 4m, exp_alerts: []}
      - alertname: LocalDbSyncStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: The peer is connected, and changes do not reach it
              runbook: docs/runbooks/alerts.md#localdbsyncstalled

  - interval: 1m
    input_series:
      - {series: 'localdb_clock_skew_seconds{job="localdb", instance="failing"}', values: "-31x9"}
      - {series: 'localdb_clock_skew_seconds{job="localdb", instance="sound"}', values: "30x9"}
    alert_rule_test:
      - {alertname: LocalDbClockSkew, eval_time: 4m, exp_alerts: []}
      - alertname: LocalDbClockSkew
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: The clocks of the pair are more than 30 s apart
              runbook: docs/runbooks/alerts.md#localdbclockskew

  - interval: 1m
    input_series:
      - {series: 'localdb_parked_rows{job="localdb", instance="failing"}', values: "1x9"}
      - {series: 'localdb_parked_rows{job="localdb", instance="sound"}', values: "1 1 0x8"}
    alert_rule_test:
      - {alertname: LocalDbRowsParked, eval_time: 4m, exp_alerts: []}
      - alertname: LocalDbRowsParked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: Rows from the peer cannot be applied
              runbook: docs/runbooks/alerts.md#localdbrowsparked

  - interval: 1m
    input_series:
      - {series: 'localdb_alarms_oldest_age_seconds{job="localdb", instance="failing"}', values: "0+60x9"}
      - {series: 'localdb_alarms_oldest_age_seconds{job="localdb", instance="sound"}', values: "20x9"}
    alert_rule_test:
      - {alertname: LocalDbAlarmsDelayed, eval_time: 6m, exp_alerts: []}
      - alertname: LocalDbAlarmsDelayed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: An alarm has waited more than 5 minutes for the historian
              runbook: docs/runbooks/alerts.md#localdbalarmsdelayed

  - interval: 1m
    input_series:
      - {series: 'localdb_alarms_pending{job="localdb", instance="failing"}', values: "801x9"}
      - {series: 'localdb_alarms_capacity{job="localdb", instance="failing"}', values: "1000x9"}
      - {series: 'localdb_alarms_pending{job="localdb", instance="sound"}', values: "0x9"}
      - {series: 'localdb_alarms_capacity{job="localdb", instance="sound"}', values: "0x9"}
    alert_rule_test:
      - {alertname: LocalDbQueueFilling, eval_time: 0m, exp_alerts: []}
      - alertname: LocalDbQueueFilling
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: localdb, instance: failing}
            exp_annotations:
              summary: The alarm queue is more than 80% full
              runbook: docs/runbooks/alerts.md#localdbqueuefilling

  - interval: 1m
    input_series:
      - {series: 'localdb_alarms_refused_total{job="localdb", instance="failing"}', values: "0 0 3x9"}
      - {series: 'localdb_alarms_refused_total{job="localdb", instance="sound"}', values: "7 7 0x9"}
    alert_rule_test:
      - {alertname: LocalDbAlarmsRefused, eval_time: 1m, exp_alerts: []}
      - alertname: LocalDbAlarmsRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: localdb, instance: failing}
            exp_annotations:
              summary: The node could not store alarms that it was given
              runbook: docs/runbooks/alerts.md#localdbalarmsrefused

  - interval: 1m
    input_series:
      - {series: 'localdb_alarms_evicted_total{job="localdb", instance="failing"}', values: "5 5 6x9"}
      - {series: 'localdb_alarms_evicted_total{job="localdb", instance="sound"}', values: "5x9"}
    alert_rule_test:
      - {alertname: LocalDbAlarmsEvicted, eval_time: 1m, exp_alerts: []}
      - alertname: LocalDbAlarmsEvicted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: localdb, instance: failing}
            exp_annotations:
              summary: The full queue has dropped alarms
              runbook: docs/runbooks/alerts.md#localdbalarmsevicted

  - interval: 1m
    input_series:
      - {series: 'localdb_alarms_dead{job="localdb", instance="failing"}', values: "0 1x9"}
      - {series: 'localdb_alarms_dead{job="localdb", instance="sound"}', values: "0x9"}
    alert_rule_test:
      - {alertname: LocalDbDeadLetters, eval_time: 0m, exp_alerts: []}
      - alertname: LocalDbDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: There are alarms that the historian will not get unless someone acts
              runbook: docs/runbooks/alerts.md#localdbdeadletters

  - interval: 1m
    input_series:
      - {series: 'localdb_deployment_state{job="localdb", instance="failing", state="stale"}', values: "1x4 0x9"}
      - {series: 'localdb_deployment_state{job="localdb", instance="failing", state="apply_failed"}', values: "0x4 1x9"}
      - {series: 'localdb_deployment_state{job="localdb", instance="sound", state="current"}', values: "1x14"}
      - {series: 'localdb_deployment_state{job="localdb", instance="sound", state="stale"}', values: "0x14"}
    alert_rule_test:
      - {alertname: LocalDbDeploymentNotCurrent, eval_time: 9m, exp_alerts: []}
      - alertname: LocalDbDeploymentNotCurrent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: localdb, instance: failing}
            exp_annotations:
              summary: The node is not known to run the current deployment
              runbook: docs/runbooks/alerts.md#localdbdeploymentnotcurrent

  # Nothing is scraped under the job's name.
  - interval: 1m
    alert_rule_test:
      - alertname: LocalDbNodeDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: localdb}
            exp_annotations:
              summary: The node does not answer, or is not scraped
              runbook: docs/runbooks/alerts.md#localdbnodedown
