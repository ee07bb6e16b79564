{{/*
What each component may do. A grant is a line of YAML: `in` a namespace (empty for the whole cluster), an API `group`,
`resources`, `verbs`, and perhaps the `name` of the only object.
*/}}

{{- define "topocast.serverGrants" -}}
{{- $own := .server.namespace | quote }}
{{- $config := include "topocast.config" . | fromYaml }}
{{- $nodes := or (not .listsNodes) (eq (toString $config.inventory) "kubernetes") }}

{{- with $config.leaderElection.lease }}
- {in: {{ $own }}, group: coordination.k8s.io, resources: [leases], verbs: [create]}
- {in: {{ $own }}, group: coordination.k8s.io, resources: [leases], verbs: [get, update], name: {{ quote . }}}
{{- end }}
{{- with $config.stateConfigMap }}
- {in: {{ $own }}, resources: [configmaps], verbs: [create]}
- {in: {{ $own }}, resources: [configmaps], verbs: [get, list, watch, update], name: {{ quote . }}}
{{- end }}
{{- with $config.statusConfigMap }}
- {in: {{ $own }}, resources: [configmaps], verbs: [create]}
- {in: {{ $own }}, resources: [configmaps], verbs: [list, watch, patch], name: {{ quote . }}}
- {in: {{ $own }}, resources: [events], verbs: [get, create, patch]}
{{- end }}

{{- range .scanners }}
  {{- include "topocast.execGrants" . }}
  {{- /* For the default source. */}}
  {{- if and .named (not $.sources) }}
- {in: {{ quote .in }}, resources: [pods], verbs: [watch]}
  {{- end }}
{{- end }}
{{- range concat .allProviders (default list .overrides) }}{{ $nodes = or $nodes (not (empty .nodeSelector)) }}{{ end }}
{{- range .allProviders }}
{{- $accelerator := include "topocast.accelerator" . | fromJson }}
{{- if or (eq .name "dra") (and (eq .name "infiniband-k8s") (has "domains" (default (list "domains") .facets)) (not (has $accelerator.source (list "" "none")))) }}
  {{- /* Unless told, the provider fills gaps from these objects where they name the same thing as its source. */}}
  {{- $label := (include "topocast.lower" $accelerator.kuberneteslabel | fromJson).key | default "" | trim }}
  {{- $alike := or (has $accelerator.source (list "" "nvidia-smi")) (eq $label "nvidia.com/gpu.clique") }}
  {{- $told := $accelerator.computedomaincliques }}
  {{- if kindIs "invalid" $told | ternary $alike (not (empty (include "topocast.true" $told))) }}
- {group: resource.nvidia.com, resources: [computedomaincliques], verbs: [list]}
  {{- end }}
{{- end }}
{{- end }}

{{- range .sources }}
  {{- $nodes = or $nodes (has .kind (list "nodes" "pods")) }}
  {{- if eq .kind "pods" }}
- {in: {{ (include "topocast.lower" .params | fromJson).namespace | default "" | quote }}, resources: [pods], verbs: [list, watch]}
  {{- end }}
{{- end }}

{{- range .sinks }}
  {{- $nodes = or $nodes (not (has .engine (list "slurm" "graph"))) }}
  {{- $params := include "topocast.lower" .params | fromJson }}
  {{- /* An object that turns out to exist when it is created is fetched, hence `get`. */}}
  {{- $write := ternary "" ", get, create, patch" (eq (toString .dryRun) "true") }}
  {{- $keeps := and (eq .engine "nfd") (not (kindIs "invalid" $params.cleanup)) (not (include "topocast.true" $params.cleanup)) }}
  {{- $delete := or $keeps (not $write) | ternary "" ", delete" }}
  {{- /* For Events on the pods of a gang that has been split. */}}
  {{- if and $write $config.statusConfigMap (has .engine (list "k8s" "nfd" "kueue" "kai" "volcano")) }}
- {resources: [pods], verbs: [list]}
- {resources: [events], verbs: [create]}
  {{- end }}
  {{- if and (eq .engine "k8s") $write }}
- {resources: [nodes], verbs: [patch]}
  {{- else if eq .engine "nfd" }}
- {in: {{ quote $.nfdNamespace }}, group: nfd.k8s-sigs.io, resources: [nodefeatures, nodefeaturegroups], verbs: [list, watch{{ $write }}{{ $delete }}]}
  {{- else if eq .engine "kueue" }}
- {group: kueue.x-k8s.io, resources: [topologies], verbs: [list, watch{{ $write }}{{ $delete }}]}
- {group: kueue.x-k8s.io, resources: [resourceflavors, clusterqueues], verbs: [get, list, watch]}
  {{- else if eq .engine "kai" }}
- {group: kai.scheduler, resources: [topologies], verbs: [list, watch{{ $write }}{{ $delete }}]}
- {group: scheduling.run.ai, resources: [podgroups], verbs: [list, watch]}
  {{- else if eq .engine "volcano" }}
- {group: topology.volcano.sh, resources: [hypernodes], verbs: [list, watch{{ $write }}{{ $delete }}]}
  {{- else if eq .engine "slinky" }}
    {{- include "topocast.slinkyGrants" (dict "params" $params "writes" $write "readsBack" $.rbac.slinkyReadBack) }}
  {{- end }}
{{- end }}

{{- if .rbac.prune }}{{ include "topocast.pruneGrants" . }}{{ end }}

{{- if $nodes }}
- {resources: [nodes], verbs: [list, watch]}
  {{- /* The API server takes the Events of a Node only in this namespace. */}}
  {{- if $config.statusConfigMap }}
- {in: default, resources: [events], verbs: [get, create, patch]}
  {{- end }}
{{- end }}
{{- end }}

{{- define "topocast.pruneGrants" }}
- {resources: [nodes], verbs: [list, watch, patch]}
- {group: nfd.k8s-sigs.io, resources: [nodefeatures, nodefeaturegroups], verbs: [list, delete]}
- {group: kueue.x-k8s.io, resources: [topologies], verbs: [list, patch, delete]}
- {group: kai.scheduler, resources: [topologies], verbs: [list, patch, delete]}
- {group: topology.volcano.sh, resources: [hypernodes], verbs: [list, delete]}
{{- end }}

{{- define "topocast.uninstallGrants" -}}
{{- $own := .server.namespace | quote }}
{{- $config := include "topocast.config" . | fromYaml }}
{{- include "topocast.pruneGrants" . }}
- {in: {{ $own }}, group: coordination.k8s.io, resources: [leases], verbs: [get, delete], name: {{ quote $config.leaderElection.lease }}}
{{- range compact (list $config.stateConfigMap $config.statusConfigMap) }}
- {in: {{ $own }}, resources: [configmaps], verbs: [get, patch, delete], name: {{ quote . }}}
{{- end }}
{{- range .sinks }}
  {{- /* Not in Slurm's namespace, which may be gone by then. */}}
  {{- with and (eq .engine "slinky") (include "topocast.lower" .params | fromJson).topologyconfigmapname }}
- {resources: [configmaps], verbs: [list]}
- {resources: [configmaps], verbs: [patch], name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}

{{- define "topocast.slinkyGrants" -}}
{{- $in := required "the slinky engine needs params.namespace" .params.namespace | quote }}
{{- $dynamic := include "topocast.true" .params.usedynamicnodes }}
{{- $name := required "the slinky engine needs params.topologyConfigmapName" .params.topologyconfigmapname | quote }}
- {in: {{ $in }}, resources: [pods], verbs: [list, watch]}
{{- $keepsMap := ne (toString .params.configupdatemode | trim | lower) "none" }}
{{- if and $keepsMap .writes }}
- {in: {{ $in }}, resources: [configmaps], verbs: [create]}
- {in: {{ $in }}, resources: [configmaps], verbs: [get, list, watch, patch], name: {{ $name }}}
{{- else if or $keepsMap $dynamic }}
- {in: {{ $in }}, resources: [configmaps], verbs: [list, watch], name: {{ $name }}}
{{- end }}
{{- if and $dynamic .writes }}
- {resources: [nodes], verbs: [patch]}
{{- end }}
{{- if and $keepsMap .writes .readsBack }}
- {in: {{ $in }}, resources: [pods/exec], verbs: [get, create]}
{{- end }}
{{- range .params.topologies }}
  {{- $entry := include "topocast.lower" . | fromJson }}
  {{- $selects := include "topocast.lower" $entry.podselector | fromJson | values | compact }}
  {{- if and $entry.partition (not $entry.nodes) (not $selects) (ne (toString $entry.plugin) "topology/flat") }}
- {in: {{ $in }}, resources: [pods/exec], verbs: [get, create]}
  {{- end }}
{{- end }}
{{- end }}

{{- define "topocast.brokerGrants" -}}
- {resources: [nodes], verbs: [get, patch]}
{{- $accelerator := include "topocast.accelerator" .provider | fromJson }}
{{- if and (eq .provider.name "infiniband-k8s") (eq $accelerator.source "nvidia-smi") }}
  {{- $smi := include "topocast.lower" $accelerator.nvidiasmi | fromJson }}
  {{- $daemonSet := default "nvidia-device-plugin-daemonset" $smi.deviceplugindaemonset }}
  {{- include "topocast.execGrants" (dict "in" (default "gpu-operator" $smi.gpuoperatornamespace) "daemonSet" $daemonSet) }}
{{- end }}
{{- end }}

{{/* An exec over a websocket is a `get`, and newer API servers ask for `create` as well. */}}
{{- define "topocast.execGrants" }}
- {in: {{ quote .in }}, group: apps, resources: [daemonsets], verbs: [get], name: {{ quote .daemonSet }}}
- {in: {{ quote .in }}, resources: [pods], verbs: [list]}
- {in: {{ quote .in }}, resources: [pods/exec], verbs: [get, create]}
{{- end }}

{{- define "topocast.accelerator" -}}
{{- $accelerator := include "topocast.lower" (include "topocast.lower" .params | fromJson).accelerator | fromJson }}
{{- toJson (set $accelerator "source" (default "" $accelerator.source | trim | lower)) }}
{{- end }}

{{/* A role and its binding for each namespace in the `grants` of a `part`. */}}
{{- define "topocast.roles" -}}
{{- $part := .part }}
{{- $scopes := dict }}
{{- with $part.rbac.extraRules }}{{ $_ := set $scopes "" . }}{{ end }}
{{- range .grants }}
  {{- $rule := dict "apiGroups" (list (default "" .group)) "resources" .resources "verbs" .verbs }}
  {{- with .name }}{{ $_ := set $rule "resourceNames" (list .) }}{{ end }}
  {{- $in := default "" .in }}
  {{- $_ := set $scopes $in (append (get $scopes $in | default list) $rule | uniq) }}
{{- end }}
{{- range $namespace, $rules := $scopes }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $part.name "labels" $part.labels }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with $part.hook }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $part.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $part.account }}, namespace: {{ quote $part.namespace }}}
{{- end }}
{{- end }}
