groups:
  - name: localdb
    rules:
      - alert: LocalDbNodeDown
        expr: up{job="localdb"} == 0 or absent(up{job="localdb"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The node does not answer, or is not scraped
          runbook: docs/runbooks/alerts.md#localdbnodedown

      - alert: LocalDbUnhealthy
        expr: localdb_health == 2
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The node is unhealthy
          runbook: docs/runbooks/alerts.md#localdbunhealthy

      - alert: LocalDbDegraded
        expr: localdb_health >= 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The node has not been healthy for half an hour
          runbook: docs/runbooks/alerts.md#localdbdegraded

      - alert: LocalDbPeerDisconnected
        expr: localdb_sync_paired == 1 and localdb_sync_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node has lost its peer
          runbook: docs/runbooks/alerts.md#localdbpeerdisconnected

      - alert: LocalDbSyncStalled
        expr: localdb_sync_connected == 1 and (localdb_sync_paused == 1
          or (localdb_sync_backlog > 0 and increase(localdb_sync_rounds_sent_total[5m]) == 0))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The peer is connected, and changes do not reach it
          runbook: docs/runbooks/alerts.md#localdbsyncstalled

      - alert: LocalDbClockSkew
        expr: abs(localdb_clock_skew_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clocks of the pair are more than 30 s apart
          runbook: docs/runbooks/alerts.md#localdbclockskew

      - alert: LocalDbRowsParked
        expr: localdb_parked_rows > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rows from the peer cannot be applied
          runbook: docs/runbooks/alerts.md#localdbrowsparked

      - alert: LocalDbAlarmsDelayed
        expr: localdb_alarms_oldest_age_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An alarm has waited more than 5 minutes for the historian
          runbook: docs/runbooks/alerts.md#localdbalarmsdelayed

      - alert: LocalDbQueueFilling
        expr: localdb_alarms_pending > 0.8 * localdb_alarms_capacity
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The alarm queue is more than 80% full
          runbook: docs/runbooks/alerts.md#localdbqueuefilling

      - alert: LocalDbAlarmsRefused
        expr: increase(localdb_alarms_refused_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The node could not store alarms that it was given
          runbook: docs/runbooks/alerts.md#localdbalarmsrefused

      - alert: LocalDbAlarmsEvicted
        expr: increase(localdb_alarms_evicted_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The full queue has dropped alarms
          runbook: docs/runbooks/alerts.md#localdbalarmsevicted

      - alert: LocalDbDeadLetters
        expr: localdb_alarms_dead > 0
        labels: {severity: warning}
        annotations:
          summary: There are alarms that the historian will not get unless someone acts
          runbook: docs/runbooks/alerts.md#localdbdeadletters

      - alert: LocalDbDeploymentNotCurrent
        expr: sum without (state) (localdb_deployment_state{state=~"running_from_cache|stale|apply_failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node is not known to run the current deployment
          runbook: docs/runbooks/alerts.md#localdbdeploymentnotcurrent
