{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}
{{- $isServed := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $enabled := $v.validatingAdmissionPolicy.enabled }}
{{- if kindIs "invalid" $enabled }}
  {{- $enabled = and $isServed (or $v.broker.validatingAdmissionPolicy.enabled (and $v.startupTaints $server.rbac.create)) }}
{{- else if and $enabled (not $isServed) }}
  {{- fail "validatingAdmissionPolicy needs Kubernetes 1.30" }}
{{- end }}
{{- if $enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- pick $server "name" "labels" | toYaml | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
      - {apiGroups: [kueue.x-k8s.io, kai.scheduler], apiVersions: ["*"], operations: [DELETE], resources: [topologies]}
  matchConditions:
    - name: is-the-server
      expression: request.userInfo.username == "system:serviceaccount:{{ $server.namespace }}:{{ $server.account }}"
  variables:
    - {name: deletes, expression: 'request.operation == "DELETE"'}
    - {name: before, expression: "dyn(oldObject).spec.?taints.orValue([])"}
    - {name: after, expression: "dyn(object).spec.?taints.orValue([])"}
  validations:
    - message: topocast may delete only a Topology that it made
      expression: >-
        !variables.deletes || ("topocast/sink" in oldObject.metadata.?labels.orValue({})
        && !("topocast/adopted" in oldObject.metadata.?annotations.orValue({})))
    - message: topocast may remove a sink's startupTaint, and change no other taint
      expression: >-
        variables.deletes || (variables.after.all(taint, taint in variables.before)
        && variables.before.all(taint, taint in variables.after || string(taint.key) in {{ toJson $v.startupTaints }}))
    - message: topocast may change only a Node's labels, annotations and startup taint
      expression: >-
        variables.deletes || (
        {{- range list "unschedulable" "providerID" "podCIDR" "podCIDRs" "configSource" "externalID" }}
        dyn(object).spec.?{{ . }} == dyn(oldObject).spec.?{{ . }} &&
        {{- end }}
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- pick $server "name" "labels" | toYaml | nindent 2 }}
spec:
  policyName: {{ quote $server.name }}
  validationActions: [Deny]
{{- end }}
