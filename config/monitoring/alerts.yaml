# Prometheus alerting rules.
groups:
  - name: topocast
    rules:
      # Each replica's series are merged, so that a change of leader does not start the wait again.
      - alert: TopocastNeedsAttention
        expr: max without (instance, pod) (topocast_attention) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "topocast needs attention: {{ $labels.kind }}."
          description: "`topocast status`, or the status ConfigMap, says what is wrong and which command to run next."

      - alert: TopocastCablingFault
        expr: max without (instance, pod) (topocast_problems{severity="fault"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The fabric has {{ $value }} faults of the kind {{ $labels.kind }}."
          description: "`topocast check --server URL` names the cables. List those that are known in cabling.accepted."

      - alert: TopocastNoLeader
        expr: max by (job, namespace) (topocast_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the lease, so nothing is published.
          description: The replicas' logs say why the Lease cannot be read or written.

      # The first part finds one installation among several. The second takes over when none has been seen for a day.
      - alert: TopocastDown
        expr: >-
          (max by (job, namespace) (max_over_time(topocast_leader[1d])) unless max by (job, namespace) (topocast_leader))
          or absent_over_time(topocast_leader[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of topocast answers.
          description: The schedulers keep the last topology, but rewiring and new nodes go unseen. Read topocast's log.
