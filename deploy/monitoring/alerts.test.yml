rule_files: [alerts.yml]
tests:
  - name: ordinary concurrency raises nothing
    interval: 1m
    input_series:
      - { series: finalgate_database_up, values: 1x40 }
      - { series: 'finalgate_decisions_total{stage="GATE"}', values: 0+100x40 }
      - { series: 'finalgate_denials_total{stage="GATE",cause="concurrency"}', values: 0+50x40 }
    alert_rule_test:
      - { eval_time: 35m, alertname: FinalgateCallsWaitTooLong }
      - { eval_time: 35m, alertname: FinalgateDatabaseDown }
  - name: waiting too long does, and so does silence
    interval: 1m
    input_series:
      - { series: 'finalgate_decisions_total{stage="GATE"}', values: 0+100x40 }
      - { series: 'finalgate_denials_total{stage="GATE",cause="waiting"}', values: 0+3x40 }
      - { series: 'finalgate_attempts_total{state="VOIDED",cause="waiting"}', values: 0+3x40 }
    alert_rule_test:
      - eval_time: 35m
        alertname: FinalgateCallsWaitTooLong
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Approvals, leases or outbox rows run out before their calls are made." }
      - eval_time: 2m
        alertname: FinalgateDatabaseDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No gate reaches its database, so nothing is being allowed." }
