blocks:
- annotations:
    accelerator.topology.test/domain: nvl1
  nodes:
  - n[1-4]
  switch: leaf1
switches:
  spine:
    switches:
    - leaf1
