{{/*
The named templates for your own chart. Each takes this chart's context, such as `.Subcharts.reloader`.

  cert-reloader.sidecar         under initContainers; needs Kubernetes 1.29
  cert-reloader.initContainer   under initContainers, and
  cert-reloader.container       under containers: these two replace the sidecar on older clusters
  cert-reloader.volume          under volumes
  cert-reloader.volumeMount     under your server's volumeMounts
  cert-reloader.rbac            in a file of its own

All the chart's other named templates are private.
*/}}

{{- define "cert-reloader.sidecar" -}}
{{- include "cert-reloader.checkContext" . }}
{{- if semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "Kubernetes %s has no native sidecars; in place of cert-reloader.sidecar, include cert-reloader.initContainer and cert-reloader.container" .Capabilities.KubeVersion.Version) }}
{{- end -}}
{{ include "cert-reloader.container" . }}
  restartPolicy: Always
{{- end }}

{{- define "cert-reloader.initContainer" -}}
- name: {{ include "cert-reloader.sidecarName" . }}-init
  args: [run, --once]
  {{- include "cert-reloader.sidecarFields" . | nindent 2 }}
{{- end }}

{{- define "cert-reloader.container" -}}
- name: {{ include "cert-reloader.sidecarName" . }}
  args: [run]
  {{- include "cert-reloader.sidecarFields" . | nindent 2 }}
  {{- $port := .Values.sidecar.metricsPort }}
  ports:
    - {name: cert-metrics, containerPort: {{ $port }}}
  {{- /* It passes once a pair is on disk, and outlasts the startup timeout, whose error names the fault. */}}
  startupProbe: {httpGet: {path: /readyz, port: {{ $port }}}, periodSeconds: 1, failureThreshold: 600}
  {{- if dig "readinessProbe" "enabled" true .Values.sidecar }}
  {{- /* Three failures take 4 to 6 s, which outlasts a caBundle that its injector mends at once. */}}
  readinessProbe: {httpGet: {path: /trustz, port: {{ $port }}}, periodSeconds: 2, failureThreshold: 3, timeoutSeconds: 5}
  {{- end }}
  livenessProbe: {httpGet: {path: /healthz, port: {{ $port }}}, timeoutSeconds: 5}
{{- end }}

{{- define "cert-reloader.volume" -}}
- name: {{ include "cert-reloader.sidecarName" . }}
  emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}

{{- define "cert-reloader.volumeMount" -}}
{{- include "cert-reloader.checkContext" . -}}
- {name: {{ include "cert-reloader.sidecarName" . }}, mountPath: {{ quote .Values.sidecar.certDir }}, readOnly: true}
{{- end }}

{{- define "cert-reloader.rbac" -}}
{{- include "cert-reloader.checkContext" . }}
{{- $sidecar := include "cert-reloader.sidecarValues" . | fromJson }}
{{- $account := required "sidecar.serviceAccount is empty; set it to the ServiceAccount of your webhook's pods" $sidecar.serviceAccount }}
{{- $grant := dict "root" . "component" (.component | default "sidecar") "account" $account }}
{{- $verbs := list "list" "watch" }}
{{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" $verbs }}
{{- with $sidecar.secret }}{{ $_ := set $secrets "resourceNames" (splitList "," .) }}{{ end }}
{{- $own := list $secrets }}
{{- if $sidecar.events }}
{{- /* Events go to the pod's own namespace, wherever the Secrets come from. */}}
{{- $own = concat $own (include "cert-reloader.eventRules" . | fromYamlArray) }}
{{- end }}
{{- include "cert-reloader.grant" (merge (dict "namespace" .Release.Namespace "rules" $own) $grant) }}
{{- with $sidecar.trust }}
{{- $rules := include "cert-reloader.caBundleRules" (dict "references" . "verbs" $verbs) | fromYamlArray }}
{{- include "cert-reloader.grant" (merge (dict "rules" $rules) $grant) }}
{{- else }}
{{- if not $sidecar.isGateOff }}
{{- include "cert-reloader.grant" (merge (dict "rules" (include "cert-reloader.callerRules" . | fromYamlArray)) $grant) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "cert-reloader.sidecarFields" -}}
{{- include "cert-reloader.checkContext" . }}
{{- $sidecar := include "cert-reloader.sidecarValues" . | fromJson }}
{{- $settings := dict
  "SECRET" $sidecar.secret
  "SECRET_KEYS" (join "," $sidecar.secretKeys)
  "FILE_NAMES" (join "," $sidecar.fileNames)
  "SERVER_SECRET_NAME" $sidecar.serverSecretName
  "IDENTITY" $sidecar.identity
  "LABEL_SELECTOR" $sidecar.labelSelector
  "TRUST" ($sidecar.isGateOff | ternary "none" (join "," $sidecar.trust))
  "PROBE_ADDRESS" $sidecar.probeAddress
  "NAMESPACE" ""
  "ONCE" ""
  "CERT_DIR" $sidecar.certDir
  "METRICS_ADDRESS" (printf ":%d" (int $sidecar.metricsPort)) -}}
{{ include "cert-reloader.restrictedImage" . }}
{{ include "cert-reloader.env" (dict "settings" $settings "extra" $sidecar.env "section" "sidecar") }}
resources: {{ toJson $sidecar.resources }}
volumeMounts:
  - {name: {{ include "cert-reloader.sidecarName" . }}, mountPath: {{ quote $sidecar.certDir }}}
  {{- range $sidecar.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The `sidecar` values as JSON, checked, with the templates in names expanded. */}}
{{- define "cert-reloader.sidecarValues" -}}
{{- $sidecar := deepCopy .Values.sidecar }}
{{- $_ := set $sidecar "secret" (join "," $sidecar.secret) }}
{{- range $key := list "serviceAccount" "secret" "service" }}
{{- $_ := set $sidecar $key (tpl (get $sidecar $key) $) }}
{{- end }}
{{- $_ := set $sidecar "secret" (regexSplit "[,\\s]+" $sidecar.secret -1 | compact | uniq | join ",") }}
{{- $trust := list }}
{{- range tpl (join "," $sidecar.trust) $ | splitList "," }}{{ $trust = append $trust (trim .) | compact }}{{ end }}
{{- $word := join "," $trust | lower }}
{{- $_ := set $sidecar "isGateOff" (eq $word "none") }}
{{- $_ := set $sidecar "trust" (has $word (list "auto" "none") | ternary (list) $trust) }}
{{- /* YAML reads an unquoted `off` as false. */}}
{{- if kindIs "bool" $sidecar.probeAddress }}{{ $_ := set $sidecar "probeAddress" "off" }}{{ end }}

{{- if ne 1 (list $sidecar.secret $sidecar.serverSecretName $sidecar.labelSelector | compact | len) }}
{{- fail "the sidecar follows one source; set exactly one of sidecar.secret, sidecar.serverSecretName and sidecar.labelSelector" }}
{{- end }}
{{- if and $sidecar.serverSecretName (not $sidecar.identity) }}
{{- fail "sidecar.serverSecretName needs sidecar.identity; set it to the Secrets' manager-identity label" }}
{{- end }}
{{- if and $sidecar.service (contains "," $sidecar.secret) }}
{{- fail "sidecar.service is for one Secret; for several, define each under issuer.definitions" }}
{{- end }}
{{- $besideAKey := or .Values.issuer.enabled .Values.example.enabled .Values.signer.enabled .Values.proxy.enabled }}
{{- if and $besideAKey (not $sidecar.secret) }}
{{- fail "a sidecar that selects by label may read every Secret in the namespace, this release's CA keys included; name one Secret in sidecar.secret" }}
{{- end }}
{{- toJson $sidecar }}
{{- end }}

{{- define "cert-reloader.sidecarName" -}}
{{- dig "sidecar" "name" "cert-reloader" (.Values | toJson | fromJson) }}
{{- end }}

{{- define "cert-reloader.checkContext" -}}
{{- if not (dig "sidecar" "certDir" "" (.Values | toJson | fromJson)) }}
{{- fail "the cert-reloader templates take their own chart's context; pass `.Subcharts.ALIAS` in place of `.`" }}
{{- end }}
{{- end }}
