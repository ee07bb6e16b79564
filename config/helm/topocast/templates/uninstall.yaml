{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}
{{- $config := include "topocast.config" $v | fromYaml }}
{{- /* By then the server and the brokers have lost their rights, so they cannot write anything back. */}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $labels := omit $server.labels "app.kubernetes.io/name" }}
{{- $metadata := dict "namespace" $server.namespace "labels" $labels "annotations" $hook }}

{{- if $v.pruneOnUninstall }}
{{- $name := print ($server.name | trunc 57 | trimSuffix "-") "-prune" }}
{{- $_ := set $metadata "name" $name }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
{{- $part := dict "name" $name "account" $name "namespace" $server.namespace "labels" $labels "hook" $hook "rbac" dict }}
{{- include "topocast.roles" (dict "part" $part "grants" (include "topocast.uninstallGrants" $v | fromYamlArray)) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  # Only what names the installation. The rest may need Secrets that went with the release.
  config.yaml: |
    {{- pick $config "leaderElection" "stateConfigMap" "statusConfigMap" "kubeClient" | toYaml | nindent 4 }}
---
{{- $_ := merge $hook (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") }}
{{- $inputs := include "topocast.serverInputs" (dict "v" $v "config" $name "credentials" $name) | fromJson }}
apiVersion: batch/v1
kind: Job
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  # It refuses while a server is still stopping.
  backoffLimit: 3
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "topocast.pod" (set (omit $server "affinity" "initContainers") "account" $name) | nindent 6 }}
      containers:
        - {{ include "topocast.container" (omit $server "lifecycle") | indent 10 | trim }}
          args: [prune, --all, --yes, -c, /etc/topocast/config.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          env: {{- include "topocast.env" (dict "own" (pick $inputs.env "POD_NAMESPACE" "KUBE_QPS" "KUBE_BURST")) | indent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/topocast, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ quote $name }}}}

{{- else if eq (toString $config.statusConfigMap) (print $server.name "-status") }}
# Helm deletes a hook's object, which here is the server's status. That would otherwise say ok for ever.
apiVersion: v1
kind: ConfigMap
metadata: {{- set $metadata "name" $config.statusConfigMap | toYaml | nindent 2 }}
{{- end }}
