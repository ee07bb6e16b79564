# Six hosts on two leaves, with no accelerator domains.
switches:
  spine:
    labels:
      topology.kubernetes.io/region: west
      topology.kubernetes.io/zone: west-a
    switches: [leaf1, leaf2]
blocks:
- switch: leaf1
  nodes: ["node[1-3]"]
- switch: leaf2
  nodes: ["node[4-6]"]
