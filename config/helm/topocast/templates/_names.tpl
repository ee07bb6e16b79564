{{/* Names and selectors follow Topograph's rules, so that with `nameOverride: topograph` an upgrade replaces it. */}}

{{- define "topocast.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "topocast.fullname" -}}
{{- $name := default .Chart.Name .Values.nameOverride }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- default $joined .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "topocast.brokerName" -}}
{{ include "topocast.fullname" . | trunc 46 | trimSuffix "-" }}-node-data-broker
{{- end }}

{{/* What the server takes for its installation's ID. Takes the result of "topocast.values". */}}
{{- define "topocast.installation" -}}
{{ print .server.namespace "/" (include "topocast.config" . | fromYaml).leaderElection.lease | sha256sum | trunc 10 }}
{{- end }}

{{/* The parts that the server and the broker share take the `server` or `broker` of "topocast.values". */}}
{{- define "topocast.metadata" -}}
name: {{ .name | quote }}
namespace: {{ .namespace | quote }}
labels: {{- toYaml .labels | nindent 2 }}
{{- end }}
