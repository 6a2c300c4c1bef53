# Bind the Role and the ClusterRole to the server's ServiceAccount, as webhook.yaml does.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: widgets}
rules:
  - {apiGroups: [""], resources: [secrets, events], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [widgets-tls, widgets-tls-ca]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widgets}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [widgets.example.com]
    verbs: [get, list, watch, patch]
  # To find the callers that are not in `inject`, so that a change of CA waits for them too.
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]
    verbs: [list, watch]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {service: {namespace: widgets, name: widgets, path: /convert}}  # The pods add the caBundle.
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {size: {type: integer}}}}}
    - name: v2
      served: true
      storage: false
      schema:
        openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {replicas: {type: integer}}}}}
