{{/*
The server's `env`, `volumes` and `volumeMounts`, as JSON. Takes the result of "topocast.values" as `v`, and the names of
the `config` ConfigMap and of the Secret for inline `credentials`.
*/}}
{{- define "topocast.serverInputs" -}}
{{- $v := .v }}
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
{{- $mounts := dict "/etc/topocast" (dict "name" "config" "configMap" (dict "name" .config)) }}
{{- with $v.config.credentialsSecret | default (empty $v.provider.creds | ternary "" .credentials) }}
  {{- $_ := set $mounts "/etc/topograph/credentials" (dict "name" "credentials" "secret" (dict "secretName" .)) }}
{{- end }}
{{- with $v.config.tokenSecret }}
  {{- $_ := set $mounts "/etc/topograph/token" (dict "name" "api-token" "secret" (dict "secretName" .)) }}
{{- end }}
{{- with $v.config.readTokenSecret }}
  {{- $_ := set $mounts "/etc/topograph/read-token" (dict "name" "api-read-token" "secret" (dict "secretName" .)) }}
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

{{- $volumes := list }}
{{- $volumeMounts := list }}
{{- range $path, $volume := $mounts }}
  {{- $volumes = append $volumes $volume }}
  {{- $volumeMounts = append $volumeMounts (dict "name" $volume.name "mountPath" $path "readOnly" true) }}
{{- end }}
{{- $volumes = concat $volumes (default list $server.volumes) }}
{{- toJson (dict "env" $env "volumes" $volumes "volumeMounts" (concat $volumeMounts (default list $server.volumeMounts))) }}
{{- end }}
