{{/* The issuer's config file: the user's definitions, and one each for `sidecar.service` and the example. */}}
{{- define "cert-reloader.issuerConfig" -}}
{{- $sidecars := list }}
{{- $definitions := list }}
{{- if .Values.issuer.enabled }}
{{- if .Values.issuer.certificates }}
{{- fail "issuer.certificates is no longer read; put each entry under a name of your choice in issuer.definitions, and set issuer.certificates to [], or --reuse-values brings it back" }}
{{- end }}
{{- range .Values.issuer.definitions }}{{ with . }}{{ $definitions = append $definitions . }}{{ end }}{{ end }}
{{- if .Values.sidecar.service }}
{{- $sidecars = append $sidecars (include "cert-reloader.sidecarValues" . | fromJson) }}
{{- end }}
{{- end }}
{{- if .Values.example.enabled }}
{{- $sidecars = append $sidecars (include "cert-reloader.exampleSidecar" . | fromYaml) }}
{{- end }}
{{- range $sidecars }}
{{- $secret := printf "%s/%s" $.Release.Namespace .secret }}
{{- $signer := merge (dict "secret" (print $secret "-ca")) $.Values.issuer.ca }}
{{- /* The user did not choose this name, so a CA that is there may be anyone's. */}}
{{- if not (or $signer.external $signer.adopt) }}{{ $_ := set $signer "adopt" false }}{{ end }}
{{- $target := merge (dict "secret" $secret "service" .service) $.Values.issuer.leaf }}
{{- with .secretKeys }}
{{- $keys := dict "cert" (index . 0) "key" (index . 1) }}
{{- if eq (len .) 3 }}{{ $_ := set $keys "ca" (last .) }}{{ end }}
{{- $_ := set $target "keys" $keys }}
{{- end }}
{{- $definitions = append $definitions (dict "signer" $signer "inject" .trust "targets" (list $target)) }}
{{- end }}
{{- if not $definitions }}
{{- fail "the issuer has nothing to issue; set sidecar.service and sidecar.secret, or issuer.definitions" }}
{{- end }}
{{- toYaml (dict "certificates" $definitions "clusterDomain" .Values.issuer.clusterDomain) }}
{{- end }}

{{/*
What those definitions name, as JSON: `namespaces` has the `secrets`, `signers`, `externals`, `configmaps` and
observed `services` of each namespace, and `inject` lists the objects with a caBundle.
*/}}
{{- define "cert-reloader.issuerObjects" -}}
{{- $named := list }}
{{- $inject := list }}
{{- range (include "cert-reloader.issuerConfig" . | fromYaml).certificates }}
{{- if .signer.external }}
{{- $named = append $named (list "externals" .signer.secret) }}
{{- else }}
{{- $named = concat $named (list (list "secrets" .signer.secret) (list "signers" .signer.secret)) }}
{{- end }}
{{- range .targets }}{{ $named = append $named (list "secrets" .secret) }}{{ end }}
{{- with (.bundle).configMap }}{{ $named = append $named (list "configmaps" .) }}{{ end }}
{{- with (.bundle).secret }}{{ $named = append $named (list "secrets" .) }}{{ end }}
{{- $inject = concat $inject (.inject | default list) }}
{{- if and $.Values.issuer.observe (dig "observe" true .) }}
{{- range .targets }}
{{- range include "cert-reloader.targetServices" . | fromYamlArray }}{{ $named = append $named (list "services" .) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- $namespaces := dict }}
{{- range $named }}
{{- if not (regexMatch "^([a-z0-9-]+/)?[a-z0-9.-]+$" (last .)) }}
{{- fail (printf "issuer: %q is not NAMESPACE/NAME; use lower-case letters, digits, '-' and '.'" (last .)) }}
{{- end }}
{{- $parts := splitList "/" (last .) }}
{{- $namespace := eq (len $parts) 2 | ternary (first $parts) $.Release.Namespace }}
{{- $resources := get $namespaces $namespace | default dict }}
{{- $_ := set $resources (first .) (append (get $resources (first .) | default list) (last $parts) | uniq) }}
{{- $_ := set $namespaces $namespace $resources }}
{{- end }}
{{- toJson (dict "namespaces" $namespaces "inject" $inject) }}
{{- end }}

{{/* Takes a target. The Services that its leaf is for, as a YAML list. */}}
{{- define "cert-reloader.targetServices" -}}
{{- $home := regexFind "^.*/" .secret }}
{{- range kindIs "string" .service | ternary (list .service) (.service | default list) }}
- {{ contains "/" . | ternary . (print $home .) | quote }}
{{- end }}
{{- range kindIs "string" .hostnames | ternary (list .hostnames) (.hostnames | default list) }}
{{- if regexMatch "^[a-z0-9-]+[.][a-z0-9-]+[.]svc$" (toString .) }}
{{- $parts := splitList "." . }}
- {{ printf "%s/%s" (index $parts 1) (first $parts) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes one of those namespaces. */}}
{{- define "cert-reloader.issuerRules" -}}
{{- range $resource, $names := pick . "secrets" "configmaps" }}
- {apiGroups: [""], resources: [{{ $resource }}], resourceNames: {{ toJson $names }}, verbs: [get, list, watch, update]}
{{- /* Kubernetes cannot limit `create` by name. */}}
- {apiGroups: [""], resources: [{{ $resource }}], verbs: [create]}
{{- end }}
{{- with .externals }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get, list, watch]}
{{- end }}
{{- /* For `reloader rotate` in the issuer's pod. */}}
{{- with .signers }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [patch]}
{{- end }}
{{- with .services }}
- {apiGroups: [""], resources: [services], resourceNames: {{ toJson . }}, verbs: [get]}
{{- /* Their names are generated. */}}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
{{- end }}
{{- if omit . "services" }}
{{ include "cert-reloader.eventRules" . }}
{{- end }}
{{- end }}
