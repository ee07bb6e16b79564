# Labels the fake Nodes of `topocast nodes medium` from a simulated AWS. See docs/kwok.md.
http: {host: 127.0.0.1, port: 49021}
requestAggregationDelay: 2s
provider:
  name: aws-sim
  params: {modelFileName: medium}
inventory: kubernetes
sinks:
  - {name: labels, engine: k8s}
