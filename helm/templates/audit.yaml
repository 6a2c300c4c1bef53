{{- include "cert-reloader.fillDefaults" . }}
{{- if .Values.audit.enabled }}
{{ include "cert-reloader.serviceAccount" (list . "audit") }}
{{- $rules := include "cert-reloader.auditRules" .Values.audit | fromYamlArray }}
{{- include "cert-reloader.grant" (dict "root" . "component" "audit" "rules" $rules) }}
---
{{- /* The right to use the pod proxy would let it send a GET to any pod. */}}
{{ include "cert-reloader.deployment" (dict
  "root" .
  "component" "audit"
  "command" "audit, --serve"
  "settings" (dict "SERVE" "" "HANDSHAKE_ONLY" "true")) }}
{{- end }}

{{- define "cert-reloader.auditRules" }}
{{- $verbs := .watch | ternary "[list, watch]" "[list]" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  verbs: {{ $verbs }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: {{ $verbs }}}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: {{ $verbs }}}
{{- if .readMetrics }}
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
- {apiGroups: [""], resources: [services, namespaces], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list]}
{{- if .readSecrets }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
{{- if .readCertificates }}
- {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get]}
{{- end }}
{{- end }}
