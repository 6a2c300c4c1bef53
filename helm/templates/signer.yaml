{{- include "cert-reloader.fillDefaults" . }}
{{- if .Values.signer.enabled }}
{{- $signer := .Values.signer }}
{{- $name := required "signer.signerName is empty; set it to the name that requests will carry, such as example.com/agents" $signer.signerName }}
{{- $secret := required "signer.caSecret is empty; name a Secret with the CA as tls.crt and tls.key" $signer.caSecret }}
{{- $forNodes := eq $signer.policy "node-client" }}
{{- if and $forNodes (or $signer.allowedNames $signer.allowedGroups) }}
{{- fail "signer.allowedNames and signer.allowedGroups do not limit the policy node-client; remove them, or set signer.policy to client or serving" }}
{{- else if not (or $forNodes $signer.allowedNames) }}
{{- fail (printf "the policy %s issues only the names in signer.allowedNames; set it" $signer.policy) }}
{{- end }}
{{ include "cert-reloader.serviceAccount" (list . "signer") }}
{{- $rules := include "cert-reloader.signerRules" $signer | fromYamlArray }}
{{- include "cert-reloader.grant" (dict "root" . "component" "signer" "rules" $rules) }}
{{- /* Kubernetes keeps the Events of an object without a namespace in `default`. */}}
{{- $rules = include "cert-reloader.eventRules" . | fromYamlArray }}
{{- include "cert-reloader.grant" (dict "root" . "component" "signer" "namespace" "default" "rules" $rules) }}
---
{{- $settings := dict
  "SIGNER_NAME" $name
  "CA_CERT_FILE" "/etc/reloader/tls.crt"
  "CA_KEY_FILE" "/etc/reloader/tls.key"
  "POLICY" $signer.policy
  "APPROVE_GROUP" $signer.approveGroup
  "ALLOWED_NAMES" (join "," $signer.allowedNames)
  "ALLOWED_GROUPS" (join "," $signer.allowedGroups) }}
{{- $volume := dict "secret" (dict "secretName" $secret) }}
{{ include "cert-reloader.deployment" (dict "root" . "component" "signer" "command" "sign" "settings" $settings "volume" $volume) }}
{{- end }}

{{- define "cert-reloader.signerRules" }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/status], verbs: [update]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [{{ quote .signerName }}], verbs: [sign]}
{{- if .approveGroup }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [{{ quote .signerName }}], verbs: [approve]}
{{- if eq .policy "node-client" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- end }}
{{- end }}
