{{/* The server's config file. Takes the result of "topocast.values". */}}
{{- define "topocast.config" -}}
{{- $config := dict "sinks" .sinks }}
{{- if .providers }}{{ $_ := set $config "providers" .providers }}{{ else }}{{ $_ := set $config "provider" (pick .provider "name" "params" "facets") }}{{ end }}
{{- if .ignoresSelector }}{{ $_ := set $config.provider "params" (omit .provider.params "nodeSelector") }}{{ end }}
{{- with .overrides }}{{ $_ := set $config "overrides" . }}{{ end }}
{{- with .sources }}{{ $_ := set $config "sources" . }}{{ end }}
{{- /* There is no Slurm here to ask for the nodes. It is said only if need be, since it also binds every request. */}}
{{- $implied := .listsNodes }}
{{- range .sinks }}{{ $implied = or $implied (has .engine (list "k8s" "nfd" "slinky" "kueue" "kai" "volcano")) }}{{ end }}
{{- if not $implied }}{{ $_ := set $config "inventory" "kubernetes" }}{{ end }}
{{- /* Even one replica takes the lease, since it overlaps with its successor during an upgrade. */}}
{{- $_ := set $config "leaderElection" (dict "lease" .server.name) }}
{{- if not .config.stateFile }}{{ $_ := set $config "stateConfigMap" (print .server.name "-state") }}{{ end }}
{{- $_ := set $config "statusConfigMap" (print .server.name "-status") }}
{{- /* Once a provider names a key of the Secret, the Secret need not have the usual key. */}}
{{- if or .provider.creds (and .config.credentialsSecret (not .hasOwnCredentials)) }}
  {{- $_ := set $config "credentialsPath" "/etc/topograph/credentials/credentials.yaml" }}
{{- end }}
{{- $_ := mergeOverwrite $config (omit .config "credentialsSecret" "tokenSecret" "readTokenSecret" | deepCopy) }}
{{- /* A merge skips an empty value, and here that turns the status off. */}}
{{- if and (hasKey .config "statusConfigMap") (not .config.statusConfigMap) }}{{ $_ := unset $config "statusConfigMap" }}{{ end }}
{{- $http := set (default dict $config.http) "port" .service.port }}
{{- if .config.tokenSecret }}{{ $_ := set $http "tokenFile" "/etc/topograph/token/token" }}{{ end }}
{{- if .config.readTokenSecret }}{{ $_ := set $http "readTokenFile" "/etc/topograph/read-token/token" }}{{ end }}
{{- toYaml (set $config "http" $http) }}
{{- end }}

{{- define "topocast.scheme" -}}
{{ include "topocast.true" (default dict .config.http).ssl | empty | ternary "http" "https" }}
{{- end }}
