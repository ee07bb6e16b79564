# Sixteen GB200 NVL72 racks under four spines.
switches:
  core:
    labels:
      topology.kubernetes.io/region: west
      topology.kubernetes.io/zone: west-a
    switches: [spine1, spine2, spine3, spine4]
  spine1:
    switches: [leaf01, leaf02, leaf03, leaf04]
  spine2:
    switches: [leaf05, leaf06, leaf07, leaf08]
  spine3:
    switches: [leaf09, leaf10, leaf11, leaf12]
  spine4:
    switches: [leaf13, leaf14, leaf15, leaf16]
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
- switch: leaf05
  nodes: ["r05-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl05}
- switch: leaf06
  nodes: ["r06-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl06}
- switch: leaf07
  nodes: ["r07-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl07}
- switch: leaf08
  nodes: ["r08-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl08}
- switch: leaf09
  nodes: ["r09-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl09}
- switch: leaf10
  nodes: ["r10-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl10}
- switch: leaf11
  nodes: ["r11-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl11}
- switch: leaf12
  nodes: ["r12-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl12}
- switch: leaf13
  nodes: ["r13-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl13}
- switch: leaf14
  nodes: ["r14-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl14}
- switch: leaf15
  nodes: ["r15-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl15}
- switch: leaf16
  nodes: ["r16-gpu[01-18]"]
  annotations: {accelerator.topology.test/domain: nvl16}
