{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}
apiVersion: v1
kind: Service
metadata:
  {{- include "topocast.metadata" $server | nindent 2 }}
  {{- include "topocast.nonEmpty" (pick $v.service "annotations") | indent 2 }}
spec:
  type: {{ $v.service.type }}
  selector: {{- toYaml $server.selector | nindent 4 }}
  ports:
    - {name: http, port: {{ int $v.service.port }}, targetPort: http, protocol: TCP}

{{- if $v.ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "topocast.metadata" $server | nindent 2 }}
  {{- include "topocast.nonEmpty" (pick $v.ingress "annotations") | indent 2 }}
spec:
  {{- include "topocast.nonEmpty" (dict "ingressClassName" $v.ingress.className "tls" $v.ingress.tls) | indent 2 }}
  rules:
    {{- range $v.ingress.hosts | default (list dict) }}
    - host: {{ default "" .host | quote }}
      http:
        paths:
          {{- range .paths | default (list dict) }}
          - path: {{ default "/" .path | quote }}
            pathType: {{ default "Prefix" .pathType }}
            backend: {service: {name: {{ quote $server.name }}, port: {name: http}}}
          {{- end }}
    {{- end }}
{{- end }}

{{- if $v.gatewayAPI.enabled }}
{{- $everything := dict "backendRefs" (list (dict "name" $server.name "port" $v.service.port)) }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "topocast.metadata" $server | nindent 2 }}
  {{- include "topocast.nonEmpty" (pick $v.gatewayAPI "annotations") | indent 2 }}
spec:
  {{- include "topocast.nonEmpty" (pick $v.gatewayAPI "parentRefs" "hostnames") | indent 2 }}
  rules: {{- $v.gatewayAPI.rules | default (list $everything) | toYaml | nindent 4 }}
{{- end }}

{{- if $v.serviceMonitor.enabled }}
{{- $monitor := $v.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ quote $server.name }}
  namespace: {{ default $server.namespace $monitor.namespace | quote }}
  labels: {{- merge dict $server.labels $monitor.labels | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $server.namespace }}]
  selector:
    matchLabels: {{- toYaml $server.selector | nindent 6 }}
  endpoints:
    - {{ pick $monitor "port" "path" "scheme" "interval" "tlsConfig" | mergeOverwrite (dict "port" "http" "path" "/metrics" "scheme" (include "topocast.scheme" $v)) | toJson }}
{{- end }}
