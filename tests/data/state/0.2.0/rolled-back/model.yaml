blocks:
- annotations:
    accelerator.topology.test/domain: nvl1
  nodes:
  - n[1-3,5]
  switch: leaf1
- annotations:
    accelerator.topology.test/domain: nvl2
  nodes:
  - n[4,6-8]
  switch: leaf2
- annotations:
    accelerator.topology.test/domain: nvl3
  nodes:
  - n[9-12]
  switch: leaf3
switches:
  spine:
    switches:
    - leaf1
    - leaf2
    - leaf3
