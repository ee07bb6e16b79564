{{- $v := include "topocast.values" . | fromJson }}
{{- $server := $v.server }}
{{- if and $v.tests.enabled (eq (include "topocast.scheme" $v) "http") }}
{{- range $route := list "healthz" "metrics" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $server.name }}-test-{{ $route }}
  namespace: {{ quote $server.namespace }}
  # Without the name label, or the Service would send requests here.
  labels: {{- omit $server.labels "app.kubernetes.io/name" | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "topocast.pod" (omit $server "initContainers" "affinity") | nindent 2 }}
  containers:
    - name: test
      image: {{ quote $server.image }}
      imagePullPolicy: {{ $server.pullPolicy }}
      command:
        - python
        - -c
        - import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=30)
        - http://{{ $server.name }}.{{ $server.namespace }}.svc:{{ int $v.service.port }}/{{ $route }}
      {{- include "topocast.nonEmpty" (pick $server "securityContext" "resources") | indent 6 }}
{{- end }}
{{- end }}
