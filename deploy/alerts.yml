# Prometheus alert rules for a server that shmstat exports. Adjust the thresholds to yours.
# alerts_test.yml tests them: promtool test rules alerts_test.yml
groups:
  - name: shmstat
    rules:
      - alert: ShmstatSegmentDown
        expr: shmstat_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The segment is missing or unreadable. The exporter's log says why.

      # Recycling and orderly shutdowns have the cause "exit".
      - alert: ShmstatWorkerCrashed
        expr: increase(shmstat_exit_causes_total{cause!="exit"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A process has died ({{ $labels.cause }}). See `shmstat ps --exited`.

      - alert: ShmstatRequestStuck
        expr: shmstat_oldest_activity_age_seconds > 60
        labels: {severity: warning}
        annotations:
          summary: A request or task has run for over a minute. See `shmstat ps`.

      - alert: ShmstatExecutorBlocked
        expr: shmstat_oldest_poll_age_seconds > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An async task is blocking its thread. See `shmstat ps`.

      - alert: ShmstatConnectionsWaiting
        expr: shmstat_listen_queue_length > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections to {{ $labels.address }} keep waiting for a worker. See `shmstat top`.

      - alert: ShmstatListenQueueNearlyFull
        expr: shmstat_listen_queue_length / shmstat_listen_queue_limit > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Connections to {{ $labels.address }} are about to be turned away.

      - alert: ShmstatServerErrors
        expr: >
          sum by (job, instance, route) (rate(http_requests_total{status=~"5.."}[5m]))
          / sum by (job, instance, route) (rate(http_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the requests to {{ $labels.route }} fail.

      # New workers grow as they warm up, so this waits for growth that lasts.
      - alert: ShmstatRouteLeaksMemory
        expr: increase(memory_growth_bytes_total[30m]) > 256 * 1024 * 1024
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Workers keep growing while they serve {{ $labels.route }}.

      - alert: ShmstatLimitReached
        expr: increase(shmstat_shortages_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: Something was not recorded ({{ $labels.cause }}). See `shmstat info`.

      - alert: ShmstatKindClash
        expr: shmstat_kind_clash > 0
        labels: {severity: info}
        annotations:
          summary: Two libraries record to the kind {{ $labels.kind }}.
