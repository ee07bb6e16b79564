{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}

{{- $env := dict "POD_NAMESPACE" $server.namespace "NFD_NAMESPACE" $v.nfdNamespace }}
{{- range $name, $field := dict "POD_NAME" "metadata.name" "POD_IP" "status.podIP" }}
  {{- $_ := set $env $name (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" $field))) }}
{{- end }}
{{- if $v.broker.runs }}
  {{- $_ := merge $env (dict "NODE_DATA_BROKER_NAME" $v.broker.name "NODE_DATA_BROKER_NAMESPACE" $v.broker.namespace) }}
{{- end }}
{{- range $key, $limit := pick (default dict $v.kubeClient) "qps" "burst" }}
  {{- if $limit }}{{ $_ := set $env (print "KUBE_" (upper $key)) $limit }}{{ end }}
{{- end }}
{{- with $v.otlp.endpoint }}
  {{- $_ := merge $env (dict "OTEL_EXPORTER_OTLP_ENDPOINT" . "OTEL_TRACES_SAMPLER" "parentbased_traceidratio") }}
  {{- $_ := set $env "OTEL_TRACES_SAMPLER_ARG" $v.otlp.sampleRatio }}
  {{- with $v.otlp.headersSecret }}
    {{- $_ := set $env "OTEL_EXPORTER_OTLP_HEADERS" (dict "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "headers"))) }}
  {{- end }}
{{- end }}

{{- /* From the place of each mount to its volume. Whole folders are mounted, so that changes reach the running server. */}}
{{- $mounts := dict "/etc/topocast" (dict "name" "config" "configMap" (dict "name" $server.name)) }}
{{- with $v.config.credentialsSecret | default (empty $v.provider.creds | ternary "" (print $server.name "-credentials")) }}
  {{- $_ := set $mounts "/etc/topograph/credentials" (dict "name" "credentials" "secret" (dict "secretName" .)) }}
{{- end }}
{{- with $v.config.tokenSecret }}
  {{- $_ := set $mounts "/etc/topograph/token" (dict "name" "api-token" "secret" (dict "secretName" .)) }}
{{- end }}
{{- with $v.gcp.serviceAccountKeysSecret }}
  {{- $_ := set $env "GOOGLE_APPLICATION_CREDENTIALS" "/etc/topograph/gcp/service-account-keys.json" }}
  {{- $_ := set $mounts "/etc/topograph/gcp" (dict "name" "gcp" "secret" (dict "secretName" .)) }}
{{- end }}
{{- with $v.gcp.workloadIdentityFederation }}
  {{- $_ := set $env "GOOGLE_APPLICATION_CREDENTIALS" "/etc/topograph/gcp/credentials-config.json" }}
  {{- $_ := set $mounts "/etc/topograph/gcp" (dict "name" "gcp" "configMap" (dict "name" .credentialsConfigmap)) }}
  {{- $token := dict "serviceAccountToken" (dict "audience" .audience "path" "token") }}
  {{- $_ := set $mounts "/var/run/service-account" (dict "name" "gcp-token" "projected" (dict "sources" (list $token))) }}
{{- end }}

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
          env: {{- include "topocast.env" (dict "own" $env "given" $server.env) | indent 12 }}
          ports:
            - {name: http, containerPort: {{ int $v.service.port }}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- $given := get $v $probe | default dict }}
          {{- if not (pick $given "exec" "tcpSocket" "grpc") }}
            {{- $_ := merge $given (dict "httpGet" (dict "path" $path "port" "http" "scheme" (include "topocast.scheme" $v | upper))) }}
          {{- end }}
          {{ $probe }}: {{- toYaml $given | nindent 12 }}
          {{- end }}
          volumeMounts:
            {{- range $path, $volume := $mounts }}
            - {name: {{ $volume.name }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $mounts }}
        - {{ toJson . }}
        {{- end }}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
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
