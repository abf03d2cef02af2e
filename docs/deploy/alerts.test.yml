# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      # Two replicas tell of one rollout that stays held.
      - series: sluicegate_held_seconds{instance="a", target="web", reason="unregistered"}
        values: 0+60x10
      - series: sluicegate_held_seconds{instance="b", target="web", reason="unregistered"}
        values: 0+60x10
      - series: sluicegate_held_seconds{instance="a", target="api", reason="paused"}
        values: 0+60x10
      - series: sluicegate_held_seconds{instance="a", target="brief", reason="failing"}
        values: 0+60x1 stale
    alert_rule_test:
      - {eval_time: 2m, alertname: SluicegateRolloutHeld, exp_alerts: []}
      - eval_time: 4m
        alertname: SluicegateRolloutHeld
        exp_alerts:
          - exp_labels: {severity: page, target: web, reason: unregistered}
            exp_annotations: {summary: "web has been held for 4m 0s (unregistered). Run `sluicegate status web`."}
