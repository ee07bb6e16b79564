{{/*
The values as JSON, with older spellings translated and everything that follows from them worked out.
Every template starts from this.
*/}}
{{- define "topocast.values" -}}
{{- $v := .Values | toJson | fromJson }}
{{- /* `helm upgrade --reuse-values` hides the defaults that are newer than the release. */}}
{{- /* It also brings along the empty list that was the default for `sinks`, and stood for `engine`. */}}
{{- if and (not $v.sinks) (not (hasKey $v "validatingAdmissionPolicy")) }}{{ $_ := unset $v "sinks" }}{{ end }}
{{- range $key, $default := dict "validation" (dict "enabled" true) "prometheusRule" dict "validatingAdmissionPolicy" dict }}
  {{- if not (hasKey $v $key) }}{{ $_ := set $v $key $default }}{{ end }}
{{- end }}
{{- include "topocast.translate" $v }}
{{- include "topocast.pipeline" (dict "v" $v "root" .) }}

{{- if hasSuffix "nvidia/topograph" $v.image.repository }}
  {{- $_ := set $v "ignoredImage" $v.image.repository }}
  {{- $_ := mergeOverwrite $v.image (dict "repository" .Chart.Name "tag" "" "digest" "") }}
{{- end }}
{{- $image := printf "%s:%s" $v.image.repository (toString (default .Chart.AppVersion $v.image.tag)) }}
{{- with $v.image.digest }}{{ $image = printf "%s@%s" $v.image.repository . }}{{ end }}

{{- $server := pick $v "serviceAccount" "rbac" "resources" "podSecurityContext" "securityContext" "env" "podLabels" "podAnnotations" "nodeSelector" "tolerations" "affinity" "priorityClassName" "initContainers" "lifecycle" "volumes" "volumeMounts" }}
{{- $_ := mergeOverwrite $server (dict "name" (include "topocast.fullname" .) "app" (include "topocast.name" .)) }}
{{- $broker := $v.nodeDataBroker }}
{{- $_ := mergeOverwrite $broker (dict "name" (include "topocast.brokerName" .) "app" "node-data-broker") }}
{{- range $part := list $server $broker }}
  {{- $selector := dict "app.kubernetes.io/name" $part.app "app.kubernetes.io/instance" $.Release.Name }}
  {{- $labels := dict "app.kubernetes.io/version" $.Chart.AppVersion "app.kubernetes.io/managed-by" $.Release.Service }}
  {{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_") }}
  {{- $account := $part.serviceAccount.name | default (ternary $part.name "" $part.serviceAccount.create) }}
  {{- $_ := mergeOverwrite $part (dict "namespace" $.Release.Namespace "selector" $selector "labels" (merge $labels $selector) "account" $account) }}
  {{- $_ := mergeOverwrite $part (dict "image" $image "pullPolicy" $v.image.pullPolicy "pullSecrets" $v.imagePullSecrets) }}
  {{- /* The taint stays until these pods have done their work. */}}
  {{- range $v.startupTaints }}
    {{- $_ := set $part "tolerations" (append (default list $part.tolerations) (dict "key" . "operator" "Exists")) }}
  {{- end }}
{{- end }}
{{- $_ := set $v "server" $server }}
{{- $_ := set $v "broker" $broker }}
{{- include "topocast.check" $v }}
{{- toJson $v }}
{{- end }}

{{/* From the spellings of Topograph 0.5. */}}
{{- define "topocast.translate" -}}
{{- $v := . }}
{{- $_ := mergeOverwrite $v (pick (default dict $v.global) "provider" "engine" "service") }}
{{- range $old, $new := dict "node-observer" "nodeObserver" "node-data-broker" "nodeDataBroker" }}
  {{- $_ := set $v $new (mergeOverwrite (default dict (get $v $new)) (default dict (get $v $old))) }}
{{- end }}
{{- range $part := list $v.provider $v.engine }}
  {{- $_ := set $part "params" (default dict $part.params) }}
{{- end }}
{{- $clique := "nvidia.com/gpu.clique" }}
{{- if $v.provider.params.useGpuCliqueLabel }}
  {{- $_ := set $v.provider.params "accelerator" (dict "source" "kubernetes-label" "kubernetesLabel" (dict "key" $clique)) }}
{{- end }}
{{- if $v.engine.params.useGpuCliqueLabel }}
  {{- $_ := set $v.engine.params "acceleratorDomainSourceLabel" $clique }}
{{- end }}
{{- range $part := list $v.provider $v.engine }}{{ $_ := unset $part.params "useGpuCliqueLabel" }}{{ end }}
{{- if and $v.topologyNodeLabels (eq $v.engine.name "k8s") }}
  {{- $keys := dict }}
  {{- range list "leaf" "spine" "core" "accelerator" }}
    {{- $_ := set $keys . (get $v.topologyNodeLabels . | default (print "network.topology.nvidia.com/" .)) }}
  {{- end }}
  {{- $_ := merge $v.engine.params (dict "fabricLabels" (list $keys.leaf $keys.spine $keys.core) "acceleratorLabel" $keys.accelerator) }}
{{- end }}
{{- end }}

{{/* Settles the sinks, the sources, and whether the broker runs. */}}
{{- define "topocast.pipeline" -}}
{{- $v := .v }}
{{- $all := default (list $v.provider) $v.providers }}
{{- $_ := set $v "listsNodes" true }}
{{- if and $v.providers (or (ne $v.provider.name "test") $v.provider.params $v.provider.facets) }}
  {{- fail "provider and providers are both set; keep one" }}
{{- end }}
{{- /* Topograph's examples give a nodeSelector to providers that have no such parameter. */}}
{{- if and (not $v.providers) $v.provider.params.nodeSelector }}
  {{- with get (get (.root.Files.Get "files/config.schema.json" | fromJson) "$defs") (print "provider." $v.provider.name) }}
    {{- $_ := set $v "ignoresSelector" (not (hasKey .properties "nodeSelector")) }}
  {{- end }}
{{- end }}
{{- /* `enabled` has three states: true, false and unset. */}}
{{- $enabled := toString $v.nodeDataBroker.enabled }}
{{- $needing := list }}
{{- $helped := list }}
{{- range $all }}
  {{- $_ := set . "params" (default dict .params) }}
  {{- if not (or (eq .name "test") (hasSuffix "-file" .name) (hasSuffix "-sim" .name)) }}{{ $_ := set $v "listsNodes" false }}{{ end }}
  {{- $foreign := include "topocast.lower" (include "topocast.lower" .params | fromJson).broker | fromJson }}
  {{- $facets := default (list "fabric" "domains") .facets }}
  {{- /* Another DaemonSet can scan the fabric, but only the broker asks nvidia-smi. */}}
  {{- $asksSmi := and (has "domains" $facets) (eq (include "topocast.accelerator" . | fromJson).source "nvidia-smi") }}
  {{- $scans := and (has "fabric" $facets) (not $foreign.daemonset) }}
  {{- $needed := or (eq .name "lldp-k8s") (and (eq .name "infiniband-k8s") (or $asksSmi $scans)) }}
  {{- if or $needed (and (has .name (list "nscale" "akamai")) (not $v.config.nodeMetadata)) }}{{ $needing = append $needing . }}{{ end }}
  {{- if has .name (list "infiniband-k8s" "nscale" "akamai" "aws" "gcp" "oci" "nebius") }}{{ $helped = append $helped . }}{{ end }}
  {{- if eq .name "gcp" }}
    {{- /* These two are for the chart, not for the provider. */}}
    {{- $_ := set $v "gcp" (pick .params "serviceAccountKeysSecret" "workloadIdentityFederation") }}
  {{- end }}
  {{- $_ := set . "params" (omit .params "serviceAccountKeysSecret" "workloadIdentityFederation") }}
  {{- if .credentialsPath }}
    {{- $_ := set $v "hasOwnCredentials" true }}
    {{- if not (isAbs .credentialsPath) }}
      {{- if not $v.config.credentialsSecret }}
        {{- fail (printf "providers: the credentialsPath %s names a key of config.credentialsSecret, which is not set" .credentialsPath) }}
      {{- end }}
      {{- $_ := set . "credentialsPath" (print "/etc/topograph/credentials/" .credentialsPath) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $_ := set $v "gcp" (default dict $v.gcp) }}
{{- $_ := set $v "allProviders" $all }}
{{- if and (ne $enabled "false") (gt (len $needing) 1) }}
  {{- fail "providers: two of them need the broker, which serves one; install a release for each" }}
{{- end }}
{{- $runs := or (and (not (empty $needing)) (ne $enabled "false")) (and (not (empty $helped)) (eq $enabled "true")) }}
{{- $_ := set $v.nodeDataBroker "runs" $runs }}
{{- /* From here on, `provider` is the one that the broker serves. */}}
{{- if $v.providers }}
  {{- $_ := set $v "provider" (merge (pick (concat $needing $helped $all | first) "name" "params") (pick $v.provider "creds")) }}
{{- end }}

{{- /* The DaemonSets in whose pods ibnetdiscover is run. */}}
{{- $_ := set $v "scanners" list }}
{{- range $all }}
{{- if and (eq .name "infiniband-k8s") (has "fabric" (default (list "fabric") .facets)) }}
  {{- $foreign := include "topocast.lower" (include "topocast.lower" .params | fromJson).broker | fromJson }}
  {{- $env := default dict $v.env }}
  {{- with coalesce $foreign.daemonset (ternary (include "topocast.brokerName" $.root) "" $runs) $env.NODE_DATA_BROKER_NAME }}
    {{- $named := coalesce $foreign.namespace $env.NODE_DATA_BROKER_NAMESPACE (ternary $.root.Release.Namespace "" $runs) }}
    {{- $_ := set $v "scanners" (append $v.scanners (dict "in" (default $.root.Release.Namespace $named) "named" $named "daemonSet" .)) }}
  {{- end }}
{{- end }}
{{- end }}

{{- if kindIs "invalid" $v.sinks }}
  {{- $_ := set $v "sinks" (list (dict "engine" $v.engine.name "params" $v.engine.params)) }}
{{- end }}
{{- $_ := set $v "startupTaints" list }}
{{- range $v.sinks }}
  {{- with and (eq .engine "k8s") (include "topocast.lower" .params | fromJson).startuptaint }}
    {{- $_ := set $v "startupTaints" (append $v.startupTaints (toString .) | uniq) }}
  {{- end }}
{{- end }}

{{- $trigger := get (get $v.nodeObserver "topograph" | default dict) "trigger" | default dict }}
{{- $sources := default list $v.sources }}
{{- $nodes := dict }}
{{- range $key := list "nodeSelector" "nodeLabels" "nodeReadiness" }}
  {{- with get $trigger $key }}{{ $_ := set $nodes $key . }}{{ end }}
{{- end }}
{{- if and (not $sources) (or $nodes $trigger.podSelector) }}
  {{- /* Naming any source turns the default ones off, so they are named too. */}}
  {{- $sources = list (dict "kind" "interval") }}
  {{- if not $nodes }}{{ $sources = append $sources (dict "kind" "nodes") }}{{ end }}
  {{- range $v.scanners }}
    {{- $brokers := dict "matchLabels" (dict "app.kubernetes.io/name" "node-data-broker") }}
    {{- $sources = append $sources (dict "kind" "pods" "params" (dict "namespace" .in "podSelector" $brokers)) }}
  {{- end }}
{{- end }}
{{- with $nodes }}{{ $sources = append $sources (dict "kind" "nodes" "params" .) }}{{ end }}
{{- with $selector := $trigger.podSelector }}
  {{- /* Topograph watches these pods in every namespace. Where they are a sink's slurmd pods, its namespace is enough. */}}
  {{- $watches := list }}
  {{- range $v.sinks }}
    {{- $params := include "topocast.lower" .params | fromJson }}
    {{- if and (eq .engine "slinky") (eq (toJson $params.podselector) (toJson $selector)) }}
      {{- $watches = append $watches (dict "namespace" $params.namespace "podSelector" $selector) }}
    {{- end }}
  {{- end }}
  {{- range default (list (dict "podSelector" $selector)) $watches }}
    {{- $sources = append $sources (dict "kind" "pods" "params" .) }}
  {{- end }}
{{- end }}
{{- $_ := set $v "sources" (uniq $sources) }}
{{- end }}

{{- define "topocast.check" -}}
{{- if and .ingress.enabled .gatewayAPI.enabled }}
  {{- fail "ingress.enabled and gatewayAPI.enabled are both true; keep one" }}
{{- end }}
{{- if and .gatewayAPI.enabled (not .gatewayAPI.parentRefs) }}
  {{- fail "gatewayAPI.parentRefs must name a Gateway" }}
{{- end }}
{{- if not .server.account }}
  {{- fail "serviceAccount.name is required when serviceAccount.create is false" }}
{{- end }}
{{- if and .broker.runs (not .broker.account) }}
  {{- fail "nodeDataBroker.serviceAccount.name is required when its `create` is false" }}
{{- end }}
{{- if and .gcp.serviceAccountKeysSecret .gcp.workloadIdentityFederation }}
  {{- fail "provider.params has both serviceAccountKeysSecret and workloadIdentityFederation; keep one" }}
{{- end }}
{{- if and .prometheusRule.enabled (not .serviceMonitor.enabled) (not .prometheusRule.selector) }}
  {{- fail "prometheusRule needs serviceMonitor.enabled, or a prometheusRule.selector that matches this release's series" }}
{{- end }}
{{- if and .provider.creds .config.credentialsSecret }}
  {{- fail "provider.creds and config.credentialsSecret are both set; keep one" }}
{{- end }}
{{- range $key := list "provider" "providers" "providerParams" "overrides" "sinks" "sources" }}
  {{- if hasKey $.config $key }}
    {{- fail (printf "config.%s is not read: set provider, providers, overrides, sinks and sources at the top level, where RBAC follows them" $key) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Not empty for whatever topocast reads as true. */}}
{{- define "topocast.true" -}}
{{ if has (toString . | trim | lower) (list "true" "t" "1" "yes" "on") }}true{{ end }}
{{- end }}

{{/* A map as JSON with its keys in lower case, since topocast reads them in any case. */}}
{{- define "topocast.lower" -}}
{{- $lowered := dict }}
{{- range $key, $value := default dict . }}{{ $_ := set $lowered (lower $key) $value }}{{ end }}
{{- toJson $lowered }}
{{- end }}
