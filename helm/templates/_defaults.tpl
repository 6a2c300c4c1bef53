{{/*
`helm upgrade --reuse-values` puts the last release's values in the place of values.yaml, so any value that is
newer than that release is missing. Each template file of this chart starts by filling those in.
*/}}
{{- define "cert-reloader.fillDefaults" -}}
{{- include "cert-reloader.fill" (list .Values (include "cert-reloader.laterDefaults" . | fromYaml)) }}
{{- end }}

{{/* What values.yaml has gained since the first release. tests/released/test_chart.py keeps the two in step. */}}
{{- define "cert-reloader.laterDefaults" -}}
sidecar:
  name: cert-reloader
  secretKeys: []
  fileNames: []
  readinessProbe: {enabled: true}
  events: true
issuer:
  definitions: {}
  observe: true
audit:
  enabled: false
  readSecrets: false
  readMetrics: true
  readCertificates: true
  watch: true
  replicas: 1
  env: {}
  resources:
    requests: {cpu: 10m, memory: 96Mi}
{{- end }}

{{/* Takes a list: a map of values, and its defaults. Sprig's `merge` would also replace a false or a zero. */}}
{{- define "cert-reloader.fill" -}}
{{- $values := first . }}
{{- $defaults := last . }}
{{- $isIncomplete := false }}
{{- range $key, $default := omit $defaults "resources" }}
{{- if not (hasKey $values $key) }}
{{- $_ := set $values $key $default }}
{{- $isIncomplete = true }}
{{- else if kindIs "map" $default }}
{{- include "cert-reloader.fill" (list (get $values $key) $default) }}
{{- end }}
{{- end }}
{{- /* If nothing else is missing, the user has asked for none, with `resources: null`. */}}
{{- if and $isIncomplete $defaults.resources }}
{{- $_ := set $values "resources" (merge ($values.resources | default dict) $defaults.resources) }}
{{- end }}
{{- end }}
