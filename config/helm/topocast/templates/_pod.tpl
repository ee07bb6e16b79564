{{/* The parts of a pod that the server and the broker share. Each takes the `server` or `broker` of the values. */}}

{{- define "topocast.pod" -}}
serviceAccountName: {{ .account | quote }}
# Kubernetes would otherwise put variables such as TOPOCAST_PORT into the environment.
enableServiceLinks: false
terminationGracePeriodSeconds: 10
{{- $selector := dict }}
{{- range $key, $value := .nodeSelector }}{{ $_ := set $selector $key (toString $value) }}{{ end }}
{{- $given := pick . "affinity" "tolerations" "priorityClassName" "initContainers" }}
{{- $_ := merge $given (dict "securityContext" .podSecurityContext "imagePullSecrets" .pullSecrets "nodeSelector" $selector) }}
{{- include "topocast.nonEmpty" $given }}
{{- end }}

{{- define "topocast.container" -}}
name: {{ .app | quote }}
image: {{ .image | quote }}
imagePullPolicy: {{ .pullPolicy }}
command: [topocast]
{{- include "topocast.nonEmpty" (pick . "securityContext" "resources" "lifecycle") }}
{{- end }}

{{- define "topocast.nonEmpty" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the chart's `own` variables and the `given` ones. */}}
{{- define "topocast.env" -}}
{{- range $name, $_ := .given }}
  {{- if hasKey $.own $name }}{{ fail (printf "env.%s is set by the chart, from another value; remove it" $name) }}{{ end }}
{{- end }}
{{- range $variables := list .own .given }}
{{- range $name, $value := $variables }}
- name: {{ $name | quote }}
  {{- if kindIs "map" $value }}
  {{- toYaml $value | nindent 2 }}
  {{- else }}
  {{- /* Through JSON, or a large number would be printed with an exponent. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "topocast.serviceAccount" -}}
{{- if .serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "topocast.metadata" (dict "name" .account "namespace" .namespace "labels" .labels) | nindent 2 }}
  {{- include "topocast.nonEmpty" (pick .serviceAccount "annotations") | indent 2 }}
automountServiceAccountToken: {{ .serviceAccount.automount }}
{{- end }}
{{- end }}
