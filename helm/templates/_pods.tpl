{{/* What the chart's containers and pods have in common. */}}

{{/* A packaged chart names its own image in an annotation. That digest is no guide to an image from elsewhere. */}}
{{- define "cert-reloader.image" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $own := index .Chart.Annotations "webhook-cert-reloader/image" }}
{{- hasPrefix (print $image "@") $own | ternary $own $image }}
{{- end }}

{{- define "cert-reloader.restrictedImage" -}}
image: {{ include "cert-reloader.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- /* No runAsUser: it is the image's, or whichever the pod or OpenShift assigns. */}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/*
A container's variables. Takes `settings` from the chart, the user's `extra` ones, and the `section` of the
values that both come from. An empty setting is left unset, and `extra` may not set it either.
*/}}
{{- define "cert-reloader.env" -}}
{{- $variables := dict }}
{{- range $name, $value := .extra }}
{{- if hasKey $.settings (trimPrefix "RELOADER_" $name) }}
{{- fail (printf "%s.env.%s would contradict the RBAC or the pod that the chart renders; remove it, and see the other values under `%s`" $.section $name $.section) }}
{{- end }}
{{- $_ := set $variables $name $value }}
{{- end }}
{{- range $name, $value := .settings }}
{{- if $value }}{{ $_ := set $variables (print "RELOADER_" $name) $value }}{{ end }}
{{- end -}}
env:
  {{- range $name, $value := $variables }}
  - name: {{ quote $name }}
    {{- /* The kubelet reads `$(NAME)` and `$$` as its own syntax. */}}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | replace "$" "$$" | toJson }}
  {{- end }}
{{- end }}

{{/* Takes a list: the chart's context, and a component. */}}
{{- define "cert-reloader.podSettings" -}}
{{- $pods := (first .).Values.pods -}}
serviceAccountName: {{ include "cert-reloader.name" . }}
enableServiceLinks: false
{{- range $field, $value := omit $pods "annotations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list: the chart's context, and a component. */}}
{{- define "cert-reloader.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "cert-reloader.selector" . | nindent 8 }}
{{- end }}

{{/*
The Deployment of the issuer, the signer or the proxy. Takes `root`, `component`, `command` and `settings`,
and optionally `volume` (mounted at /etc/reloader), `port` and `annotations`.
*/}}
{{- define "cert-reloader.deployment" -}}
{{- $it := list .root .component }}
{{- $values := get .root.Values .component }}
{{- $settings := merge (dict "METRICS_ADDRESS" ":9444" "NAMESPACE" "") .settings -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "cert-reloader.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cert-reloader.labels" $it | nindent 8 }}
      {{- with merge (dict) (.annotations | default dict) .root.Values.pods.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "cert-reloader.podSettings" $it | nindent 6 }}
      {{- include "cert-reloader.spread" $it | nindent 6 }}
      containers:
        - name: {{ .component }}
          {{- include "cert-reloader.restrictedImage" .root | nindent 10 }}
          args: [{{ .command }}]
          {{- include "cert-reloader.env" (dict "settings" $settings "extra" $values.env "section" .component) | nindent 10 }}
          ports:
            - {name: cert-metrics, containerPort: 9444}
            {{- with .port }}
            - {name: https, containerPort: {{ . }}}
            {{- end }}
          startupProbe: {httpGet: {path: /healthz, port: 9444}, periodSeconds: 1, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /readyz, port: 9444}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 9444}, timeoutSeconds: 5}
          resources: {{ toJson $values.resources }}
      {{- with .volume }}
          volumeMounts:
            - {name: files, mountPath: /etc/reloader, readOnly: true}
      volumes:
        - name: files
          {{- toYaml . | nindent 10 }}
      {{- end }}
{{- end }}
