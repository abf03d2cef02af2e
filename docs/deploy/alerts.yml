# Prometheus rules, for a scrape job named sluicegate.
groups:
  - name: sluicegate
    rules:
      - alert: SluicegateDown
        expr: absent(up{job="sluicegate"} == 1)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No supervisor is running, so every rollout that has opted in is held."}
      - alert: SluicegateBlind
        expr: max by (upstream) (sluicegate_upstream_up) == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "No supervisor can see {{ $labels.upstream }}, so rollouts are held."}
      # Sooner than the default healthy deadline. A pause or a promotion is some person's business already.
      - alert: SluicegateRolloutHeld
        expr: max by (target, namespace, reason) (sluicegate_held_seconds{reason!~"paused|awaiting_promotion"}) > 180
        labels: {severity: page}
        annotations: {summary: "{{ $labels.target }} has been held for {{ $value | humanizeDuration }} ({{ $labels.reason }}). Run `sluicegate status {{ $labels.target }}`."}
      - alert: SluicegateVersionGoneBad
        expr: max by (target, namespace) (sluicegate_gone_bad_seconds)
        labels: {severity: page}
        annotations: {summary: "{{ $labels.target }} has gone bad since its rollout. Run `sluicegate status {{ $labels.target }}`."}
      # A rollback can be over before the rule above is evaluated.
      - alert: SluicegateVersionWentBad
        expr: sum(increase(sluicegate_versions_gone_bad_total[10m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A version went bad after its rollout. `sluicegate status --history` has the evidence."}
      # Make it shorter than the time for which your secrets outlive their rotation.
      - alert: SluicegateRestartWanted
        expr: max by (target, namespace) (sluicegate_restart_wanted_seconds) > 900
        labels: {severity: page}
        annotations: {summary: "{{ $labels.target }} has run with an old value for {{ $value | humanizeDuration }}. Run `sluicegate status {{ $labels.target }}`."}
      - alert: SluicegateRolloutFailed
        expr: sum(increase(sluicegate_rollouts_total{outcome=~"failed|reverted|unplaced"}[10m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A rollout failed. `sluicegate status --history` says why."}
      - alert: SluicegateInstancesUnregistered
        expr: sum(sluicegate_instances{state="unregistered"}) > 0
        for: 3m
        labels: {severity: ticket}
        annotations: {summary: Running instances are not reaching the Consul catalog.}
      - alert: SluicegateAuditFindings
        expr: sum by (class) (sluicegate_audit_findings) > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The catalog and the platform disagree ({{ $labels.class }}). Run `sluicegate audit`."}
