# Prometheus alerting rules.
groups:
  - name: topocast
    rules:
      - alert: TopocastSinkFailing
        expr: topocast_sink_state{state="failing"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} keeps failing.
          description: Its target keeps what it had. /v1/status gives the error.

      - alert: TopocastSinkStale
        expr: topocast_sink_lag_seconds > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} is more than 15 minutes behind.
          description: Its scheduler places jobs by an old topology. /v1/status says why.

      - alert: TopocastChangeHeld
        expr: topocast_discovery_state{state="held"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change that loses many nodes is held.
          description: If the loss is real, publish it with `topocast accept`. /v1/status gives its ID.

      - alert: TopocastNodesUnplaced
        expr: topocast_nodes{state="unplaced"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} nodes have no place in the topology."
          description: "`topocast show --server URL` gives each one's reason."

      - alert: TopocastDiscoveryFailing
        expr: topocast_discovery_state{state="failing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Discovery keeps failing.
          description: The last good topology stays, but rewiring goes unseen. /v1/status gives the error.

      - alert: TopocastDiscoveryDegraded
        expr: topocast_discovery_state{state="degraded"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Discovery sees only a part of the cluster.
          description: The rest is carried forward. /v1/status says what is missing.

      - alert: TopocastConfigRefused
        expr: topocast_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A changed config was refused.
          description: The old one still runs, but topocast will not start again. `topocast validate` gives the error.

      - alert: TopocastNoLeader
        expr: max by (job, namespace) (topocast_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the lease, so nothing is published.
          description: The replicas' logs say why the Lease cannot be read or written.
