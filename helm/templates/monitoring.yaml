{{- include "cert-reloader.fillDefaults" . }}
{{- $metadata := include "cert-reloader.metadata" (list . "monitoring") | fromYaml }}
{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (dict "labels" (deepCopy (.labels | default dict))) $metadata | toYaml | nindent 2 }}
spec:
  # Your pods need no label of ours: the port's name picks the containers.
  selector: {}
  podMetricsEndpoints:
    - port: cert-metrics
{{- end }}
{{- end }}

{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
{{- $rules := $.Files.Get "files/alerts.yaml" | replace `namespace!=""` (printf "namespace=%q" $.Release.Namespace) | fromYaml }}
{{- $runbook := .runbookUrl }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (replace "docs/troubleshooting.md" $runbook .annotations.runbook_url) }}
{{- if and (eq .alert "ReloaderIssuerAbsent") (or $.Values.issuer.enabled $.Values.example.enabled) }}
{{- $ours := printf `namespace=%q, pod=~"%s-.+"` $.Release.Namespace (include "cert-reloader.name" (list $ "issuer")) }}
{{- $_ := set . "expr" (printf "%sor absent(reloader_issuer_config_rejected{%s})\n" .expr $ours) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (dict "labels" (deepCopy (.labels | default dict))) $metadata | toYaml | nindent 2 }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (dict "labels" (deepCopy (.labels | default dict))) $metadata | toYaml | nindent 2 }}
data:
  webhook-cert-reloader.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
