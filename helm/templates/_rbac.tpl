{{/* Takes a list: the chart's context, and a component. */}}
{{- define "cert-reloader.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cert-reloader.metadata" . | nindent 2 }}
{{- end }}

{{/*
A role and its binding. Takes `root`, `component` and `rules`; a `namespace`, or none for a ClusterRole; and
the `account` in the release's namespace, if it is not the component's own.
*/}}
{{- define "cert-reloader.grant" -}}
{{- $it := list .root .component }}
{{- $home := .root.Release.Namespace }}
{{- $name := include (eq (.namespace | default "") $home | ternary "cert-reloader.name" "cert-reloader.globalName") $it }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "cert-reloader.labels" $it | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ .account | default (include "cert-reloader.name" $it) | quote }}
    namespace: {{ quote $home }}
{{- end }}

{{/* Rules that name objects with a caBundle, as a YAML list. Takes `references` (KIND/NAME) and `verbs`. */}}
{{- define "cert-reloader.caBundleRules" -}}
{{- $groups := dict
  "validatingwebhookconfiguration" "admissionregistration.k8s.io"
  "mutatingwebhookconfiguration" "admissionregistration.k8s.io"
  "customresourcedefinition" "apiextensions.k8s.io"
  "apiservice" "apiregistration.k8s.io" }}
{{- /* The short names, as in reloader/kube/cabundles.py. */}}
{{- $long := dict
  "validating" "validatingwebhookconfiguration"
  "mutating" "mutatingwebhookconfiguration"
  "crd" "customresourcedefinition" }}
{{- range $reference := uniq .references }}
{{- $parts := splitList "/" $reference }}
{{- $word := first $parts | trim | lower | splitList "." | first | trimSuffix "s" }}
{{- $kind := get $long $word | default $word }}
{{- if not (and (eq (len $parts) 2) (last $parts) (hasKey $groups $kind)) }}
{{- fail (printf "%q is not KIND/NAME, where KIND is one of %s" $reference (keys $groups | sortAlpha | join ", ")) }}
{{- end }}
- apiGroups: [{{ get $groups $kind }}]
  resources: [{{ $kind }}s]
  resourceNames: [{{ last $parts | trim | quote }}]
  verbs: {{ toJson $.verbs }}
{{- end }}
{{- end }}

{{/* For the search for the objects that call a leaf's hosts. */}}
{{- define "cert-reloader.callerRules" -}}
- apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]
  verbs: [list, watch]
{{- end }}

{{- define "cert-reloader.eventRules" -}}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
