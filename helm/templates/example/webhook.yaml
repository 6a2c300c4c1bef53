{{- include "cert-reloader.fillDefaults" . }}
{{- if .Values.example.enabled }}
{{- $it := list . "example" }}
{{- $name := include "cert-reloader.name" $it }}
{{- /* The example uses the named templates as your chart would. This stands for `.Subcharts.reloader`. */}}
{{- $reloader := dict "Values" (deepCopy .Values) "Release" .Release "Chart" .Chart "Capabilities" .Capabilities "Template" .Template "component" "example" }}
{{- $_ := mergeOverwrite $reloader.Values.sidecar (include "cert-reloader.exampleSidecar" . | fromYaml) }}
{{- $native := semverCompare ">=1.29.0-0" .Capabilities.KubeVersion.Version }}
{{ include "cert-reloader.serviceAccount" $it }}
{{- include "cert-reloader.rbac" $reloader }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
data:
  {{- (.Files.Glob "files/*.py").AsConfig | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "cert-reloader.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cert-reloader.labels" $it | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/code" (.Files.Get "files/webhook.py" | sha256sum)) .Values.pods.annotations | toYaml | nindent 8 }}
    spec:
      {{- include "cert-reloader.podSettings" $it | nindent 6 }}
      {{- include "cert-reloader.spread" $it | nindent 6 }}
      initContainers:
        {{- include ($native | ternary "cert-reloader.sidecar" "cert-reloader.initContainer") $reloader | nindent 8 }}
      containers:
        - name: webhook
          {{- include "cert-reloader.restrictedImage" . | nindent 10 }}
          command: [python, /example/webhook.py, {{ quote .Values.sidecar.certDir }}]
          ports:
            - {name: https, containerPort: 9443}
          readinessProbe: {httpGet: {path: /readyz, port: 9443, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 5}
          # The API server goes on calling a deleted pod until it hears of the deletion.
          lifecycle:
            preStop: {exec: {command: [python, -c, "import time; time.sleep(5)"]}}
          resources: {requests: {cpu: 10m, memory: 64Mi}}
          volumeMounts:
            - {name: code, mountPath: /example, readOnly: true}
            {{- include "cert-reloader.volumeMount" $reloader | nindent 12 }}
        {{- if not $native }}
        {{- include "cert-reloader.container" $reloader | nindent 8 }}
        {{- end }}
      volumes:
        - {name: code, configMap: {name: {{ $name }}}}
        {{- include "cert-reloader.volume" $reloader | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "cert-reloader.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "cert-reloader.selector" $it | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "cert-reloader.globalName" $it }}
  labels:
    {{- include "cert-reloader.labels" $it | nindent 4 }}
webhooks:
  - name: owner.webhook-cert-reloader.example
    # The caBundle is the issuer's alone. Helm and kubectl leave a field that they never set.
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /validate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
    # Nothing that the webhook needs in order to start has this label, so it cannot block its own install.
    objectSelector:
      matchLabels: {webhook-cert-reloader/example: "true"}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
