{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}
{{- if $v.prometheusRule.enabled }}
{{- /* Every series is held to this release, or each release's rules would fire for all the others too. */}}
{{- $selector := default (printf "namespace=%q,service=%q" $server.namespace $server.name) $v.prometheusRule.selector }}
{{- $spec := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $spec.groups }}
  {{- range .rules }}
    {{- $marked := regexReplaceAll `(topocast_\w+)(\{([^}]*)\})?` .expr "${1}{SELECTOR,${3}}" | replace ",}" "}" }}
    {{- $_ := set . "expr" (replace "SELECTOR" $selector $marked) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $server.name }}
  namespace: {{ default $server.namespace $v.prometheusRule.namespace | quote }}
  labels: {{- merge dict $server.labels (default dict $v.prometheusRule.labels) | toYaml | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
