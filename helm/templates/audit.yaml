{{- if (.Values.audit | default dict).enabled }}
{{ include "cert-reloader.serviceAccount" (list . "audit") }}
{{- $rules := include "cert-reloader.auditRules" .Values.audit | fromYamlArray }}
{{- include "cert-reloader.grant" (dict "root" . "component" "audit" "rules" $rules) }}
---
{{ include "cert-reloader.deployment" (dict "root" . "component" "audit" "command" "audit, --serve" "settings" (dict "SERVE" "")) }}
{{- end }}

{{- define "cert-reloader.auditRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  verbs: [list]
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
- {apiGroups: [""], resources: [services, namespaces], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list]}
{{- if .readSecrets }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
- {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get]}
{{- end }}
{{- end }}
