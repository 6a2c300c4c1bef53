{{- include "cert-reloader.fillDefaults" . }}
{{- if .Values.example.enabled }}
{{- $it := list . "example-test" }}
{{ include "cert-reloader.serviceAccount" $it }}
{{- /* A dry run needs the same permission as the real thing. */}}
{{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "create") }}
{{- include "cert-reloader.grant" (dict "root" . "component" "example-test" "namespace" .Release.Namespace "rules" (list $rule)) }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
  annotations:
    {{- merge (dict "helm.sh/hook" "test") .Values.pods.annotations | toYaml | nindent 4 }}
spec:
  {{- include "cert-reloader.podSettings" $it | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: admit
      {{- include "cert-reloader.restrictedImage" . | nindent 6 }}
      command: [python, /example/admit.py]
      resources: {requests: {cpu: 10m, memory: 32Mi}}
      volumeMounts:
        - {name: code, mountPath: /example, readOnly: true}
  volumes:
    - {name: code, configMap: {name: {{ include "cert-reloader.name" (list . "example") }}}}
{{- end }}
