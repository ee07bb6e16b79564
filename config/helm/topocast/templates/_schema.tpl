{{/*
Holds a config to the config file's schema, as leniently as topocast reads it: keys match in any case, and text stands
for numbers and booleans. Helm's own check of values.schema.json could do neither.
*/}}

{{/* Takes the result of "topocast.values" as `v`, and the chart's `root`. */}}
{{- define "topocast.checkConfig" -}}
{{- $schema := .root.Files.Get "files/config.schema.json" | fromJson }}
{{- $config := include "topocast.config" .v | fromYaml }}
{{- $shared := dict "definitions" (get $schema "$defs") "plugins" (default list .v.validation.plugins) }}
{{- /* With a sink, a lone provider needs its required parameters as much as a listed one. */}}
{{- with and $config.sinks $config.provider }}
  {{- include "topocast.conform" (dict "value" . "schema" $schema.properties.providers.items "at" "provider" "shared" $shared) }}
{{- end }}
{{- include "topocast.conform" (dict "value" (ternary $config (omit $config "provider") (empty $config.sinks)) "schema" $schema "at" "" "shared" $shared) }}
{{- range $index, $sink := $config.sinks }}
  {{- if has $sink.engine (list "slurm" "slinky") }}
    {{- $at := printf "sinks[%d].params" $index }}
    {{- include "topocast.checkLayout" (dict "params" $sink.params "at" $at) }}
    {{- range $name, $entry := (include "topocast.lower" $sink.params | fromJson).topologies }}
      {{- include "topocast.checkLayout" (dict "params" $entry "at" (print $at ".topologies." $name) "isEntry" true) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The rules of a Slurm topology that are most often broken, and that the schema does not state. */}}
{{- define "topocast.checkLayout" -}}
{{- $params := include "topocast.lower" .params | fromJson }}
{{- $plugins := list "topology/tree" "topology/block" (empty .isEntry | ternary "" "topology/flat") }}
{{- if not (has (default "" $params.plugin) $plugins) }}
  {{- fail (printf "%s.plugin: got %s, but expected one of %s" .at (toJson $params.plugin) (compact $plugins | join ", ")) }}
{{- end }}
{{- $selects := include "topocast.lower" $params.podselector | fromJson | values | compact }}
{{- if and .isEntry (ne (toString $params.plugin) "topology/flat") (not (or $params.nodes $params.partition $selects)) }}
  {{- fail (printf "%s: %s needs nodes; give nodes, a partition or, with slinky, a podSelector" .at $params.plugin) }}
{{- end }}
{{- $before := 0 }}
{{- range $params.blocksizes }}
  {{- $size := int . }}
  {{- if and $before (or (mod $size (max $before 1)) (not (regexMatch "^10+$" (printf "%b" (div $size (max $before 1)))))) }}
    {{- fail (printf "%s.blockSizes: %d is not a power-of-two multiple of the size before it" $.at $size) }}
  {{- end }}
  {{- $before = $size }}
{{- end }}
{{- end }}

{{/* Fails unless the `value`, whose key is `at`, fits the `schema`. */}}
{{- define "topocast.conform" -}}
{{- $schema := .schema }}
{{- $value := .value }}
{{- $form := kindIs "map" $value | ternary "object" (kindIs "slice" $value | ternary "array" "scalar") }}
{{- with $schema.anyOf }}
  {{- $schema = first . }}
  {{- range reverse . }}
    {{- $type := default "" .type }}
    {{- if eq $form (has $type (list "object" "array" "null") | ternary $type "scalar") }}{{ $schema = . }}{{ end }}
  {{- end }}
{{- end }}
{{- $definition := get $schema "$ref" | trimPrefix "#/$defs/" }}
{{- with $definition }}{{ $schema = merge (pick $schema "required") (get $.shared.definitions .) }}{{ end }}
{{- $type := default "" $schema.type }}
{{- $text := toString $value | trim }}
{{- $wanted := "" }}
{{- if kindIs "invalid" $value }}
{{- else if or (eq $type "object") $schema.properties }}
  {{- if eq $form "object" }}
    {{- /* An empty section can have a meaning of its own, but empty parameters have none. */}}
    {{- if or $value $definition }}{{ include "topocast.conformKeys" (set (omit . "schema") "schema" $schema) }}{{ end }}
  {{- else }}{{ $wanted = "a mapping" }}{{ end }}
{{- else if eq $type "array" }}
  {{- if eq $form "array" }}
    {{- if lt (len $value) (int $schema.minItems) }}{{ $wanted = "a longer list" }}{{ end }}
    {{- range $index, $item := $value }}
      {{- include "topocast.conform" (dict "value" $item "schema" $schema.items "at" (printf "%s[%d]" $.at $index) "shared" $.shared) }}
    {{- end }}
  {{- else }}{{ $wanted = "a list" }}{{ end }}
{{- else if $schema.enum }}
  {{- $options := toStrings $schema.enum }}
  {{- if not (has (lower $text) (join "\n" $options | lower | splitList "\n")) }}{{ $wanted = print "one of " (compact $options | join ", ") }}{{ end }}
{{- else if eq $type "boolean" }}
  {{- if not (regexMatch "^(true|t|1|yes|on|false|f|0|no|off)$" (lower $text)) }}{{ $wanted = "true or false" }}{{ end }}
{{- else if has $type (list "integer" "number") }}
  {{- $number := float64 $text }}
  {{- if not (regexMatch `^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$` $text) }}{{ $wanted = "a number" }}
  {{- else if and (eq $type "integer") (ne $number (floor $number)) }}{{ $wanted = "a whole number" }}
  {{- else if and (hasKey $schema "minimum") (lt $number (float64 $schema.minimum)) }}{{ $wanted = print "at least " $schema.minimum }}
  {{- else if and (hasKey $schema "maximum") (gt $number (float64 $schema.maximum)) }}{{ $wanted = print "at most " $schema.maximum }}
  {{- end }}
{{- else if eq $type "string" }}
  {{- if or (ne $form "scalar") (and $schema.minLength (not $text)) }}{{ $wanted = "text" }}
  {{- else if and $schema.pattern (not (regexMatch (default "" $schema.pattern | replace `\Z` `\z`) $text)) }}
    {{- $wanted = eq $definition "duration" | ternary "a duration such as 15s" (print "text that matches " $schema.pattern) }}
  {{- else if and $schema.examples (not (has $text (concat (default list $schema.examples) .shared.plugins))) }}
    {{- $wanted = printf "one of %s, or a name in validation.plugins" (join ", " $schema.examples) }}
  {{- end }}
{{- end }}
{{- with $wanted }}{{ fail (printf "%s: got %s, but expected %s" $.at (toJson $value) .) }}{{ end }}
{{- end }}

{{- define "topocast.conformKeys" -}}
{{- $prefix := empty .at | ternary "" (print .at ".") }}
{{- $properties := default dict .schema.properties }}
{{- $known := dict }}
{{- range $key, $schema := $properties }}{{ $_ := set $known (lower $key) $schema }}{{ end }}
{{- $others := .schema.additionalProperties }}
{{- $given := dict }}
{{- range $key, $value := .value }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $given (lower $key) $value }}{{ end }}
  {{- if and (kindIs "bool" $others) (not (hasKey $known (lower $key))) }}
    {{- fail (printf "%s%s: unknown key; the keys here are: %s" $prefix $key (keys $properties | sortAlpha | join ", " | default "none")) }}
  {{- end }}
  {{- with get $known (lower $key) | default $others }}
    {{- include "topocast.conform" (dict "value" $value "schema" . "at" (print $prefix $key) "shared" $.shared) }}
  {{- end }}
{{- end }}
{{- range .schema.required }}
  {{- if not (hasKey $given (lower .)) }}{{ fail (printf "%s%s: is required" $prefix .) }}{{ end }}
{{- end }}
{{- /* A component's name selects the shape of its parameters. */}}
{{- range $case := .schema.allOf }}
  {{- range $key, $test := $case.if.properties }}
    {{- if eq (get $given (lower $key) | toString) $test.const }}
      {{- range $name, $schema := $case.then.properties }}
        {{- include "topocast.conform" (dict "value" (get $given (lower $name) | default dict) "schema" $schema "at" (print $prefix $name) "shared" $.shared) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
