{{- $v := include "topocast.values" . | fromJson }}
{{- $broker := $v.broker }}
{{- if $broker.runs }}
{{- $params := include "topocast.lower" $v.provider.params | fromJson }}
{{- $config := dict "provider" (pick $v.provider "name" "params") "healthzPort" $broker.port "installation" (include "topocast.installation" $v) }}
{{- with $broker.refreshInterval }}{{ $_ := set $config "refreshInterval" . }}{{ end }}
{{- $_ := set $broker "nodeSelector" (default $params.nodeselector $broker.nodeSelector) }}

{{- $host := dict }}
{{- if and $broker.hostAccess (has $v.provider.name (list "infiniband-k8s" "lldp-k8s")) }}
  {{- $root := dict "runAsNonRoot" false "runAsUser" 0 "runAsGroup" 0 }}
  {{- range $key, $value := $root }}
    {{- range list $broker.podSecurityContext $broker.securityContext }}{{ $_ := set . $key $value }}{{ end }}
  {{- end }}
  {{- if eq $v.provider.name "infiniband-k8s" }}
    {{- $_ := set $broker.securityContext "privileged" true }}
    {{- $_ := set $host "sys-class" (dict "path" "/sys/class" "type" "Directory") }}
  {{- else }}
    {{- $_ := set $host "lldpd" (dict "path" (default "/var/run/lldpd.socket" $params.socket) "type" "Socket") }}
    {{- /* The socket belongs to lldpd's own user. */}}
    {{- $_ := set $broker.securityContext "capabilities" (dict "drop" (list "ALL") "add" (list "DAC_OVERRIDE")) }}
    {{- if $params.railid }}{{ $_ := set $host "sys" (dict "path" "/sys" "type" "Directory") }}{{ end }}
  {{- end }}
{{- end }}
{{- /* The API server refuses a privileged container that has our default for this. */}}
{{- if (default dict $broker.securityContext).privileged }}{{ $_ := set $broker.securityContext "allowPrivilegeEscalation" true }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "topocast.metadata" $broker | nindent 2 }}
data:
  broker.yaml: |
    {{- toYaml $config | nindent 4 }}
{{- range $broker.configMapMounts }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "topocast.metadata" (merge (dict "name" (print $broker.name "-" .name)) $broker) | nindent 2 }}
data: {{- toYaml .data | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "topocast.metadata" $broker | nindent 2 }}
spec:
  selector:
    matchLabels: {{- toYaml $broker.selector | nindent 6 }}
  # One at a time would take hours on a large cluster, and nothing waits for a broker.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata:
      labels: {{- merge dict $broker.labels $broker.podLabels | toYaml | nindent 8 }}
      # Unlike the server, the broker reads its config once.
      annotations: {{- merge (dict "checksum/config" (list $config $broker.configMapMounts | toJson | sha256sum)) $broker.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "topocast.pod" $broker | nindent 6 }}
      {{- if $broker.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - {{ include "topocast.container" $broker | indent 10 | trim }}
          args: [broker, -c, /etc/topocast/broker.yaml, -v={{ int $v.verbosity }}]
          {{- $own := dict "NODE_NAME" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) }}
          env: {{- include "topocast.env" (dict "own" $own "given" $broker.env) | indent 12 }}
          ports:
            - {name: http, containerPort: {{ int $broker.port }}}
          {{- $healthz := dict "httpGet" (dict "path" "/healthz" "port" "http") "timeoutSeconds" 5 }}
          startupProbe: {{- merge dict $broker.startupProbe $healthz | toYaml | nindent 12 }}
          readinessProbe: {{- toYaml $healthz | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/topocast, readOnly: true}
            {{- range $broker.configMapMounts }}
            - {{ merge (dict "name" (print "extra-" .name) "readOnly" true) (pick . "mountPath" "subPath") | toJson }}
            {{- end }}
            {{- range $name, $source := $host }}
            - {name: host-{{ $name }}, mountPath: {{ $source.path }}, readOnly: true}
            {{- end }}
            {{- range $broker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ quote $broker.name }}}}
        {{- range $broker.configMapMounts }}
        - {name: extra-{{ .name }}, configMap: {name: {{ print $broker.name "-" .name | quote }}}}
        {{- end }}
        {{- range $name, $source := $host }}
        - {name: host-{{ $name }}, hostPath: {{ toJson $source }}}
        {{- end }}
        {{- range $broker.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
