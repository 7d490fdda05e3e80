# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'freshq_promise_state{instance="a",queue="q",group="g",state="at_risk"}', values: 0 1 1 0 0 }
      - { series: 'freshq_promise_state{instance="a",queue="q",group="g",state="broken"}', values: 0 0 0 1 0 }
      - { series: 'freshq_promise_state{instance="b",queue="q",group="g",state="broken"}', values: 0 0 0 1 0 }
      - { series: 'freshq_database_up{instance="a"}', values: 1 0 0 1 1 }
      - { series: 'freshq_queue_dead_letters{instance="a",queue="q"}', values: 3 3 3 4 4 }
    alert_rule_test:
      - { eval_time: 1m, alertname: FreshqPromiseAtRisk }
      - eval_time: 2m
        alertname: FreshqPromiseAtRisk
        exp_alerts:
          - exp_labels: { severity: warning, queue: q, group: g }
            exp_annotations: { summary: g on q is close to breaking its promise }
      - eval_time: 3m
        alertname: FreshqPromiseBroken
        exp_alerts:
          - exp_labels: { severity: critical, queue: q, group: g }
            exp_annotations: { summary: g on q is further behind than promised }
      - { eval_time: 4m, alertname: FreshqPromiseBroken }
      - eval_time: 2m
        alertname: FreshqDatabaseAway
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a cannot reach its database }
      - { eval_time: 2m, alertname: FreshqNewDeadLetters }
      - eval_time: 3m
        alertname: FreshqNewDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning, queue: q }
            exp_annotations: { summary: q has new dead letters }
  - interval: 1m
    input_series:
      - { series: 'freshq_database_up{instance="a"}', values: 1 1 1 1 1 stale }
      - { series: 'freshq_database_writable{instance="a"}', values: 1 0 0 1 1 stale }
      - { series: 'freshq_promise_max_lag_seconds{instance="a",queue="q",group="g"}', values: 5 5 stale }
    alert_rule_test:
      - eval_time: 2m
        alertname: FreshqDatabaseReadOnly
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: the database refuses the writes of a }
      - { eval_time: 3m, alertname: FreshqPromiseVanished }
      - eval_time: 4m
        alertname: FreshqPromiseVanished
        exp_alerts:
          - exp_labels: { severity: warning, queue: q, group: g }
            exp_annotations: { summary: "the promise of g on q was withdrawn, or is no longer seen" }
      - { eval_time: 4m, alertname: FreshqMetricsMissing }
      - eval_time: 7m
        alertname: FreshqMetricsMissing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: no broker is being scraped }
