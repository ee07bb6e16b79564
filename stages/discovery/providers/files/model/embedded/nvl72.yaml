# Four GB200 NVL72 racks of 18 hosts, each a leaf and an NVLink domain.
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
  nodes: ["r01-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl01}
- switch: leaf02
  nodes: ["r02-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl02}
- switch: leaf03
  nodes: ["r03-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl03}
- switch: leaf04
  nodes: ["r04-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl04}
