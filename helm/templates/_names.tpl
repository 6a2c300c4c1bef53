{{/* What every name starts with. It leaves room for a suffix, and is fit to name a Service. */}}
{{- define "cert-reloader.fullname" -}}
{{- $name := eq .Chart.Name .Release.Name | ternary .Release.Name (print .Release.Name "-" .Chart.Name) }}
{{- $name = regexReplaceAll "^[0-9]" (regexReplaceAll "[^a-z0-9]" (lower $name) "-") "r${0}" }}
{{- if gt (len $name) 48 }}
{{- $name = printf "%s-%s" (trunc 39 $name | trimSuffix "-") (sha256sum $name | trunc 8) }}
{{- end }}
{{- $name }}
{{- end }}

{{/* The templates below take a list: the chart's context, and a component such as "issuer". */}}

{{- define "cert-reloader.name" -}}
{{ include "cert-reloader.fullname" (first .) }}-{{ last . }}
{{- end }}

{{/* For objects outside the release's namespace, where a release of the same name may have some too. */}}
{{- define "cert-reloader.globalName" -}}
{{ include "cert-reloader.name" . }}.{{ (first .).Release.Namespace }}
{{- end }}

{{- define "cert-reloader.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cert-reloader.labels" -}}
{{- $root := first . -}}
{{ include "cert-reloader.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* It ends with the labels, so that a caller can add more. */}}
{{- define "cert-reloader.metadata" -}}
name: {{ include "cert-reloader.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "cert-reloader.labels" . | nindent 2 }}
{{- end }}
