# Levels may change if they end in the hostname before and after.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: topologies.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Cluster
  names: {kind: Topology, plural: topologies}
  versions:
    - name: v1beta1
      served: true
      storage: false
      schema: &schema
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
                    properties: {nodeLabel: {type: string, maxLength: 316}}
                  x-kubernetes-validations:
                    - rule: "self == oldSelf || [self, oldSelf].all(l, l[size(l) - 1].nodeLabel == 'kubernetes.io/hostname')"
                      message: the levels are immutable
    - name: v1beta2
      served: true
      storage: true
      schema: *schema
