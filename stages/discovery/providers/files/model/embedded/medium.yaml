# Sixteen hosts in three tiers. The names are numbers, so that they can stand for instance IDs on any cloud.
switches:
  core:
    labels:
      topology.kubernetes.io/region: west
      topology.kubernetes.io/zone: west-a
    switches: [spine1, spine2]
  spine1:
    switches: [leaf01, leaf02]
  spine2:
    switches: [leaf03, leaf04]
blocks:
- switch: leaf01
  nodes: ["[1101-1104]"]
  annotations: {accelerator.topology.test/domain: nvl01}
- switch: leaf02
  nodes: ["[1201-1204]"]
  annotations: {accelerator.topology.test/domain: nvl02}
- switch: leaf03
  nodes: ["[1301-1304]"]
  annotations: {accelerator.topology.test/domain: nvl03}
- switch: leaf04
  nodes: ["[1401-1404]"]
  annotations: {accelerator.topology.test/domain: nvl04}
