{{- $v := include "topocast.values" . | fromJson }}
{{- $policy := $v.networkPolicy }}
{{- if $policy.enabled }}
{{- $release := dict "matchLabels" (dict "app.kubernetes.io/instance" .Release.Name) | toJson }}
{{- $scraper := $policy.metricsScraperNamespace }}
{{- if $v.serviceMonitor.enabled }}{{ $scraper = coalesce $scraper $v.serviceMonitor.namespace .Release.Namespace }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "topocast.metadata" $v.server | nindent 2 }}
spec:
  podSelector: {{ $release }}
  policyTypes: [Ingress{{ if $policy.extraEgress }}, Egress{{ end }}]
  ingress:
    # A standby passes requests on to the leader.
    - ports: [{port: {{ int $v.service.port }}}]
      from:
        - podSelector: {{ $release }}
        {{- with $scraper }}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}}
        {{- end }}
    {{- range $policy.extraIngress }}
    - {{ toJson . }}
    {{- end }}
  {{- with $policy.extraEgress }}
  egress:
    - ports: [{port: {{ int $v.service.port }}}]
      to: [{podSelector: {{ $release }}}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
