# A group of your own on topocast's features: the nodes of two leaves. NFD lists them in the group's status.nodes.
# NFD needs the feature gate NodeFeatureGroupAPI; in its Helm chart: --set featureGates.NodeFeatureGroupAPI=true
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureGroup
metadata:
  name: training-leaves
  namespace: node-feature-discovery
spec:
  featureGroupRules:
    - name: two leaves
      matchFeatures:
        - feature: topograph.network
          matchExpressions:
            fabric-tier-0: {op: In, value: [leaf01, leaf02]}
