{{- include "cert-reloader.fillDefaults" . }}
{{- if or .Values.issuer.enabled .Values.example.enabled }}
{{- /* The chart renders no Secret and no caBundle, so no upgrade or rollback can replace one. */}}
{{- $it := list . "issuer" }}
{{- $config := include "cert-reloader.issuerConfig" . }}
{{- $objects := include "cert-reloader.issuerObjects" . | fromJson }}
{{- $grant := dict "root" . "component" "issuer" }}
{{ include "cert-reloader.serviceAccount" $it }}
{{- range $namespace, $resources := $objects.namespaces }}
{{- $rules := include "cert-reloader.issuerRules" $resources | fromYamlArray }}
{{- include "cert-reloader.grant" (merge (dict "namespace" $namespace "rules" $rules) $grant) }}
{{- end }}
{{- $rules := list }}
{{- with $objects.inject }}
{{- $rules = include "cert-reloader.caBundleRules" (dict "references" . "verbs" (list "get" "list" "watch" "patch")) | fromYamlArray }}
{{- end }}
{{- if .Values.issuer.observe }}
{{- $rules = concat $rules (include "cert-reloader.callerRules" . | fromYamlArray) }}
{{- end }}
{{- if $rules }}
{{- include "cert-reloader.grant" (merge (dict "rules" $rules) $grant) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
{{ include "cert-reloader.deployment" (dict
  "root" .
  "component" "issuer"
  "command" "issue"
  "settings" (dict "CONFIG" "/etc/reloader/config.yaml")
  "volume" (dict "configMap" (dict "name" (include "cert-reloader.name" $it)))
  "annotations" (dict "checksum/config" (sha256sum $config))) }}
{{- end }}
