# Tiers from the labels that a site has set, NVLink domains from GPU Feature Discovery, and one Node left out.
providers:
  - name: kubernetes
    params: {topologyLabels: [example.com/leaf, example.com/spine]}
  - name: dra
overrides:
  - {nodeSelector: {quarantine: "true"}, exclude: true, why: "under repair"}
sinks:
  - {name: labels, engine: k8s}
