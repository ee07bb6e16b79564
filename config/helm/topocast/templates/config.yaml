{{- $v := include "topocast.values" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "topocast.metadata" $v.server | nindent 2 }}
data:
  config.yaml: |
    {{- include "topocast.config" $v | nindent 4 }}
{{- with $v.provider.creds }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "topocast.metadata" (merge (dict "name" (print $v.server.name "-credentials")) $v.server) | nindent 2 }}
data:
  credentials.yaml: {{ toYaml . | b64enc }}
{{- end }}
