groups:
  - name: freshq
    rules:
      # Every broker reports the same figures, so `max` makes one alert of them.
      - alert: FreshqPromiseBroken
        expr: max by (tenant, queue, group) (freshq_promise_state{state=~"broken|stalled"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} on {{ $labels.queue }} is further behind than promised"
      - alert: FreshqPromiseAtRisk
        expr: max by (tenant, queue, group) (freshq_promise_state{state="at_risk"}) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} on {{ $labels.queue }} is close to breaking its promise"
      - alert: FreshqDatabaseAway
        expr: freshq_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database"
      - alert: FreshqDatabaseReadOnly
        expr: freshq_database_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "the database refuses the writes of {{ $labels.instance }}"
      # The alerts above resolve when their series vanish, as they do when Prometheus's token has expired.
      - alert: FreshqMetricsMissing
        expr: absent(freshq_database_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "no broker is being scraped"
      - alert: FreshqPromiseVanished
        expr: >-
          max by (tenant, queue, group) (max_over_time(freshq_promise_max_lag_seconds[30m]))
          unless max by (tenant, queue, group) (freshq_promise_max_lag_seconds)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "the promise of {{ $labels.group }} on {{ $labels.queue }} was withdrawn, or is no longer seen"
      - alert: FreshqNewDeadLetters
        expr: max by (tenant, queue) (delta(freshq_queue_dead_letters[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has new dead letters"
