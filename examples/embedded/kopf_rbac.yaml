# Bind both to the operator's ServiceAccount, as webhook.yaml does.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: policy}
rules:
  - {apiGroups: [""], resources: [secrets, events], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [policy-tls, policy-tls-ca]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: policy}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [policy.example.com]
    verbs: [get, list, watch, patch]
  # To find the callers that are not in `inject`, so that a change of CA waits for them too.
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]
    verbs: [list, watch]
  # The rest is kopf's own.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [create]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
