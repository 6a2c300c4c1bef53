# kustomization.yaml fills in SECRET, ACCOUNT and DEPLOYMENT.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "cert-reloader:DEPLOYMENT"}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [SECRET], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "cert-reloader:DEPLOYMENT"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "cert-reloader:DEPLOYMENT"}
subjects: [{kind: ServiceAccount, name: ACCOUNT}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "cert-reloader:DEPLOYMENT"}
rules:
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "cert-reloader:DEPLOYMENT"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "cert-reloader:DEPLOYMENT"}
subjects: [{kind: ServiceAccount, name: ACCOUNT}]
