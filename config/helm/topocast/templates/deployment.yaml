{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}
{{- $inputs := include "topocast.serverInputs" (dict "v" $v "config" $server.name "credentials" (print $server.name "-credentials")) | fromJson }}

{{- if not $server.affinity }}
  {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $server.selector) }}
  {{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $term)) }}
  {{- $_ := set $server "affinity" (dict "podAntiAffinity" $apart) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "topocast.metadata" $server | nindent 2 }}
spec:
  replicas: {{ int $v.replicaCount }}
  selector:
    matchLabels: {{- toYaml $server.selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/component" "api-server") $server.labels $server.podLabels | toYaml | nindent 8 }}
      {{- include "topocast.nonEmpty" (dict "annotations" $server.podAnnotations) | indent 6 }}
    spec:
      {{- include "topocast.pod" $server | nindent 6 }}
      containers:
        - {{ include "topocast.container" $server | indent 10 | trim }}
          args: [serve, -c, /etc/topocast/config.yaml, -v={{ int $v.verbosity }}]
          env: {{- include "topocast.env" (dict "own" $inputs.env "given" $server.env) | indent 12 }}
          ports:
            - {name: http, containerPort: {{ int $v.service.port }}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- $given := get $v $probe | default dict }}
          {{- if not (pick $given "exec" "tcpSocket" "grpc") }}
            {{- $_ := merge $given (dict "httpGet" (dict "path" $path "port" "http" "scheme" (include "topocast.scheme" $v | upper))) }}
          {{- end }}
          {{ $probe }}: {{- toYaml $given | nindent 12 }}
          {{- end }}
          volumeMounts: {{- toYaml $inputs.volumeMounts | nindent 12 }}
      volumes: {{- toYaml $inputs.volumes | nindent 8 }}
{{- if $v.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "topocast.metadata" $server | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $v.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $server.selector | nindent 6 }}
{{- end }}
