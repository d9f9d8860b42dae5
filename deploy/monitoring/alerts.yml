# Every replica reports the same figures for the database, so those are taken with `max`.
groups:
  - name: finalgate
    rules:
      - alert: FinalgateDatabaseDown
        expr: max(finalgate_database_up) == 0 or absent(finalgate_database_up)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No gate reaches its database, so nothing is being allowed." }
      - alert: FinalgateInternalErrors
        expr: sum(rate(finalgate_errors_total{reason=~"INTERNAL|UNKNOWN_KEY"}[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "A row is corrupt, or a replica lacks a key. See the gates' logs." }
      - alert: FinalgateSealingStalled
        expr: max(finalgate_sealing_lag_seconds) > 60
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "A log is not being sealed: it was altered, rolled back, or signed with a lost key." }
      - alert: FinalgateShedding
        expr: sum(rate(finalgate_errors_total{reason=~"OVERLOADED|CONTENDED"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Requests are being refused for lack of capacity." }
      - alert: FinalgateSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(finalgate_request_seconds_bucket{method="FinalGate"}[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One FinalGate call in a hundred takes over half a second." }
      - alert: FinalgateOutboxWaiting
        expr: max(finalgate_outbox_age_seconds) > 120
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Allowed calls are waiting for an adapter." }
      - alert: FinalgateUnknownOutcomes
        expr: max(finalgate_unknown_attempts) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Some attempts may have had an effect, and block their calls until they are settled." }
      # Denials whose cause is "concurrency" are the gate doing its job, and raise no alert.
      - alert: FinalgateCallsWaitTooLong
        expr: >
          sum(rate({__name__=~"finalgate_denials_total|finalgate_attempts_total", cause="waiting"}[15m]))
          / sum(rate(finalgate_decisions_total{stage="GATE"}[15m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Approvals, leases or outbox rows run out before their calls are made." }
