blocks:
- annotations:
    accelerator.topology.test/domain: nvl1
  nodes:
  - n[1-4]
  switch: leaf1
- annotations:
    accelerator.topology.test/domain: nvl2
  nodes:
  - n[5-8]
  switch: leaf2
switches:
  spine:
    switches:
    - leaf1
    - leaf2
