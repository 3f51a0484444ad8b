# Each test has series that must fire an alert, and series that must not.
rule_files: [alerts.yml]
tests:
  - name: a segment that stays down, and not one that is replaced
    interval: 1m
    input_series:
      - {series: 'shmstat_up{instance="a"}', values: 1 0x5}
      - {series: 'shmstat_up{instance="b"}', values: 1 1 1 1 0 1}
    alert_rule_test:
      - alertname: ShmstatSegmentDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The segment is missing or unreadable. The exporter's log says why.}

  - name: a crash, and neither recycling nor a new segment
    interval: 1m
    input_series:
      - {series: 'shmstat_exit_causes_total{cause="exit"}', values: 0+50x20}
      - {series: 'shmstat_exit_causes_total{cause="timeout"}', values: 0 0 0 1x17}
      - {series: 'shmstat_exit_causes_total{cause="signal"}', values: 4 4 0x18}
    alert_rule_test:
      - alertname: ShmstatWorkerCrashed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, cause: timeout}
            exp_annotations: {summary: A process has died (timeout). See `shmstat ps --exited`.}
      - {alertname: ShmstatWorkerCrashed, eval_time: 15m, exp_alerts: []}

  - name: a request that is stuck, and not one that is slow
    interval: 1m
    input_series:
      - {series: 'shmstat_oldest_activity_age_seconds{role="a"}', values: 0+60x2}
      - {series: 'shmstat_oldest_activity_age_seconds{role="b"}', values: 20x2}
    alert_rule_test:
      - alertname: ShmstatRequestStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, role: a}
            exp_annotations: {summary: A request or task has run for over a minute. See `shmstat ps`.}

  - name: an executor that stays blocked, and not one long poll
    interval: 1m
    input_series:
      - {series: 'shmstat_oldest_poll_age_seconds{role="a"}', values: 0 3 3}
      - {series: 'shmstat_oldest_poll_age_seconds{role="b"}', values: 0 0 3}
    alert_rule_test:
      - alertname: ShmstatExecutorBlocked
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, role: a}
            exp_annotations: {summary: An async task is blocking its thread. See `shmstat ps`.}

  - name: a queue that lasts and then fills, and not a burst
    interval: 1m
    input_series:
      - {series: 'shmstat_listen_queue_length{address="a"}', values: 5x6 90x3}
      - {series: 'shmstat_listen_queue_limit{address="a"}', values: 100x10}
      - {series: 'shmstat_listen_queue_length{address="b"}', values: 0x5 90 0x3}
      - {series: 'shmstat_listen_queue_limit{address="b"}', values: 100x10}
    alert_rule_test:
      - alertname: ShmstatConnectionsWaiting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, address: a}
            exp_annotations: {summary: Connections to a keep waiting for a worker. See `shmstat top`.}
      - {alertname: ShmstatListenQueueNearlyFull, eval_time: 6m, exp_alerts: []}
      - alertname: ShmstatListenQueueNearlyFull
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, address: a}
            exp_annotations: {summary: Connections to a are about to be turned away.}

  - name: a route that fails, and neither rare failures nor clients' mistakes
    interval: 1m
    input_series:
      - {series: 'http_requests_total{route="/a", status="200"}', values: 0+90x10}
      - {series: 'http_requests_total{route="/a", status="500"}', values: 0+10x10}
      - {series: 'http_requests_total{route="/b", status="404"}', values: 0+99x10}
      - {series: 'http_requests_total{route="/b", status="503"}', values: 0+1x10}
    alert_rule_test:
      - alertname: ShmstatServerErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, route: /a}
            exp_annotations: {summary: Over 5% of the requests to /a fail.}

  - name: a leak, and not warming up
    interval: 1m
    input_series:
      - {series: 'memory_growth_bytes_total{route="/a"}', values: 0+20000000x80}
      - {series: 'memory_growth_bytes_total{route="/b"}', values: 0x60 900000000x19}
    alert_rule_test:
      - alertname: ShmstatRouteLeaksMemory
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, route: /a}
            exp_annotations: {summary: Workers keep growing while they serve /a.}

  - name: a new shortage, and not an old one
    interval: 1m
    input_series:
      - {series: 'shmstat_shortages_total{cause="slots"}', values: 0 0 3}
      - {series: 'shmstat_shortages_total{cause="memory"}', values: 7 7 7}
    alert_rule_test:
      - alertname: ShmstatLimitReached
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, cause: slots}
            exp_annotations: {summary: Something was not recorded (slots). See `shmstat info`.}

  - name: a clash, while it lasts
    interval: 1m
    input_series:
      - {series: 'shmstat_kind_clash{kind="pool"}', values: 1 stale}
    alert_rule_test:
      - alertname: ShmstatKindClash
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: info, kind: pool}
            exp_annotations: {summary: Two libraries record to the kind pool.}
      - {alertname: ShmstatKindClash, eval_time: 1m, exp_alerts: []}
