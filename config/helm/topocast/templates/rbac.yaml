{{- $v := include "topocast.values" . | fromJson }}
{{- $namespaces := list }}
{{- range $key, $part := pick $v "server" (ternary "broker" "" $v.broker.runs) }}
  {{- include "topocast.serviceAccount" $part }}
  {{- if $part.rbac.create }}
    {{- $grants := include (printf "topocast.%sGrants" $key) $v | fromYamlArray }}
    {{- include "topocast.roles" (dict "part" $part "grants" $grants) }}
    {{- range $grants }}{{ $namespaces = append $namespaces .in }}{{ end }}
  {{- end }}
{{- end }}

{{- /*
A Role needs its namespace, and Slinky or the GPU Operator may be installed after us. A missing one is made, and never
deleted. With no cluster to ask, as under `helm template`, even kube-system is not found and none is made.
*/}}
{{- range without ($namespaces | compact | uniq) .Release.Namespace }}
{{- if and (not (lookup "v1" "Namespace" "" .)) (lookup "v1" "Namespace" "" "kube-system") }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}
