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
      - alert: FreshqNewDeadLetters
        expr: max by (tenant, queue) (delta(freshq_queue_dead_letters[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has new dead letters"
