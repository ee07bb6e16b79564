{{- $v := include "topocast.values" . | fromJson }}
{{- if $v.validation.enabled }}{{ include "topocast.checkConfig" (dict "v" $v "root" .) }}{{ end }}

{{- if $v.validation.hook }}
{{- /* A hook runs before the release's own objects are made or changed, so it has copies of those that it reads. */}}
{{- $server := $v.server }}
{{- $name := print ($server.name | trunc 54 | trimSuffix "-") "-validate" }}
{{- /* Without the name label, or the Service would send requests here. */}}
{{- $labels := omit $server.labels "app.kubernetes.io/name" }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "namespace" $server.namespace "labels" $labels "annotations" $hook }}
{{- $inputs := include "topocast.serverInputs" (dict "v" $v "config" $name "credentials" $name) | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  config.yaml: |
    {{- include "topocast.config" $v | nindent 4 }}
{{- with $v.provider.creds }}
---
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  credentials.yaml: {{ toYaml . | b64enc }}
{{- end }}
---
{{- $_ := merge $hook (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") }}
apiVersion: batch/v1
kind: Job
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  backoffLimit: 0
  # One that failed is kept for its log, and no uninstall would remove it.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "topocast.pod" (set (omit $server "affinity") "account" "default") | nindent 6 }}
      containers:
        - {{ include "topocast.container" (omit $server "lifecycle") | indent 10 | trim }}
          args: [validate, -c, /etc/topocast/config.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          env: {{- include "topocast.env" (dict "own" $inputs.env "given" $server.env) | indent 12 }}
          volumeMounts: {{- toYaml $inputs.volumeMounts | nindent 12 }}
      volumes: {{- toYaml $inputs.volumes | nindent 8 }}
{{- end }}
