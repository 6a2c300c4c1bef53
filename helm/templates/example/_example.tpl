{{/* The `sidecar` values that the example uses in place of the user's, as YAML. */}}
{{- define "cert-reloader.exampleSidecar" -}}
{{- $it := list . "example" }}
{{- $name := include "cert-reloader.name" $it -}}
serviceAccount: {{ $name }}
secret: {{ $name }}
service: {{ $name }}
serverSecretName: ""
identity: ""
labelSelector: ""
trust: [validatingwebhookconfiguration/{{ include "cert-reloader.globalName" $it }}]
probeAddress: ""
secretKeys: []
fileNames: []
volumeMounts: []
{{- end }}
