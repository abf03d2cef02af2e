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
  - interval: 1m
    input_series:
      - series: sluicegate_gone_bad_seconds{instance="a", target="web"}
        values: _ _ 30 90 stale
      - series: sluicegate_gone_bad_seconds{instance="b", target="web"}
        values: _ _ 30 90 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: SluicegateVersionGoneBad, exp_alerts: []}
      - eval_time: 2m
        alertname: SluicegateVersionGoneBad
        exp_alerts:
          - exp_labels: {severity: page, target: web}
            exp_annotations: {summary: "web has gone bad since its rollout. Run `sluicegate status web`."}
      - {eval_time: 5m, alertname: SluicegateVersionGoneBad, exp_alerts: []}
  - interval: 5m
    input_series:
      - series: sluicegate_restart_wanted_seconds{instance="a", target="web"}
        values: 60+300x3 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: SluicegateRestartWanted, exp_alerts: []}
      - eval_time: 15m
        alertname: SluicegateRestartWanted
        exp_alerts:
          - exp_labels: {severity: page, target: web}
            exp_annotations: {summary: "web has run with an old value for 16m 0s. Run `sluicegate status web`."}
      - {eval_time: 20m, alertname: SluicegateRestartWanted, exp_alerts: []}
