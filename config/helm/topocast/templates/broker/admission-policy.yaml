{{- $v := include "topocast.values" . | fromJson }}
{{- $broker := $v.broker }}
{{- if and $broker.runs $broker.validatingAdmissionPolicy.enabled }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
  {{- fail "nodeDataBroker.validatingAdmissionPolicy needs Kubernetes 1.30, whose tokens name the pod's Node" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- pick $broker "name" "labels" | toYaml | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-broker
      expression: request.userInfo.username == "system:serviceaccount:{{ $broker.namespace }}:{{ $broker.account }}"
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: a broker may change only the Node that it runs on
      expression: >-
        object.metadata.name in request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([])
    - message: a broker may change only the annotations under topograph.run/ and topocast/
      expression: >-
        object.spec == oldObject.spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && (variables.before.map(key, key) + variables.after.map(key, key)).all(key,
          key.startsWith("topograph.run/") || key.startsWith("topocast/")
          || key == "{{ include "topocast.installation" $v }}.broker.topocast/annotations"
          || variables.before[?key] == variables.after[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- pick $broker "name" "labels" | toYaml | nindent 2 }}
spec:
  policyName: {{ quote $broker.name }}
  validationActions: [Deny]
{{- end }}
