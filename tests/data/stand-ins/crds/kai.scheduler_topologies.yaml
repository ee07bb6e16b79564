apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: topologies.kai.scheduler}
spec:
  group: kai.scheduler
  scope: Cluster
  names: {kind: Topology, plural: topologies}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [levels]
              properties:
                levels:
                  type: array
                  minItems: 1
                  maxItems: 16
                  items:
                    type: object
                    required: [nodeLabel]
                    properties: {nodeLabel: {type: string, maxLength: 316}, alias: {type: string, maxLength: 316}}
                  x-kubernetes-validations:
                    - rule: oldSelf.map(one, one.nodeLabel) == self.map(one, one.nodeLabel)
                      message: the levels are immutable
