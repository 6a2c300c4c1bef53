{{- include "cert-reloader.fillDefaults" . }}
{{- if .Values.proxy.enabled }}
{{- $it := list . "proxy" }}
{{- $name := include "cert-reloader.name" $it }}
{{- $proxy := .Values.proxy }}
{{ include "cert-reloader.serviceAccount" $it }}
{{- $rules := include "cert-reloader.proxyClusterRules" $proxy | fromYamlArray }}
{{- include "cert-reloader.grant" (dict "root" . "component" "proxy" "rules" $rules) }}
{{- $rules = include "cert-reloader.proxyRules" . | fromYamlArray }}
{{- include "cert-reloader.grant" (dict "root" . "component" "proxy" "namespace" .Release.Namespace "rules" $rules) }}
---
{{- $config := dict "mode" $proxy.mode }}
{{- with $proxy.endpoint }}{{ $_ := set $config "endpoint" . }}{{ end }}
{{- with $proxy.tlsSecret }}{{ $_ := set $config "tls" (dict "tlsSecretName" .) }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
---
# For callers in the cluster, and for an Ingress of your own. The proxy keeps its LoadBalancer itself.
apiVersion: v1
kind: Service
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "cert-reloader.selector" $it | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: 8444}
---
{{- $selector := list }}
{{- range $label, $value := include "cert-reloader.selector" $it | fromYaml }}
{{- $selector = append $selector (print $label "=" $value) }}
{{- end }}
{{- $settings := dict "CONFIG_MAP" $name "LISTEN_ADDRESS" ":8444" "POD_SELECTOR" (join "," $selector) "CLIENT_CA_FILE" "" }}
{{- $deployment := dict "root" . "component" "proxy" "command" "proxy" "settings" $settings "port" 8444 }}
{{- with $proxy.clientCA.configMap }}
{{- $_ := set $settings "CLIENT_CA_FILE" "/etc/reloader/ca.crt" }}
{{- $items := list (dict "key" $proxy.clientCA.key "path" "ca.crt") }}
{{- $_ := set $deployment "volume" (dict "configMap" (dict "name" . "items" $items)) }}
{{- end }}
{{ include "cert-reloader.deployment" $deployment }}
{{- end }}

{{- define "cert-reloader.proxyClusterRules" }}
- {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
{{- /* A token's uid and extras, whose keys depend on the cluster. */}}
- {apiGroups: [authentication.k8s.io], resources: ["*"], verbs: [impersonate]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- if eq .mode "auto" }}
- {apiGroups: [""], resources: [nodes], verbs: [list]}
{{- end }}
{{- end }}

{{- define "cert-reloader.proxyRules" }}
{{- $name := include "cert-reloader.name" (list . "proxy") }}
{{- $proxy := .Values.proxy }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [list, watch]}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ list (print $name "-ca") $proxy.tlsSecret | compact | toJson }}, verbs: [list, watch]}
- {apiGroups: [""], resources: [services], resourceNames: [{{ $name }}-lb], verbs: [list, watch, update, delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if not $proxy.tlsSecret }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- if not $proxy.endpoint }}
- {apiGroups: [""], resources: [services], verbs: [create]}
{{- end }}
{{- end }}
