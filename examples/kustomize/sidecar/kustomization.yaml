# Adds the sidecar and its RBAC to a Deployment. It needs no edit, and Kubernetes 1.29 or later.
# Its settings are the keys of the ConfigMap `cert-reloader`, which must have RELOADER_SECRET.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [rbac.yaml]
patches: [{path: deployment.yaml, target: {kind: Deployment}}]

replacements:
  - source: {kind: ConfigMap, name: cert-reloader, fieldPath: data.RELOADER_SECRET}
    targets: [{select: {kind: Role, name: "cert-reloader:DEPLOYMENT"}, fieldPaths: [rules.0.resourceNames.0]}]
  - source: {kind: Deployment, fieldPath: spec.template.spec.serviceAccountName}
    targets:
      - {select: {kind: RoleBinding, name: "cert-reloader:DEPLOYMENT"}, fieldPaths: [subjects.0.name]}
      - {select: {kind: ClusterRoleBinding, name: "cert-reloader:DEPLOYMENT"}, fieldPaths: [subjects.0.name]}
  # The Deployment's name keeps these roles apart from those of other webhooks.
  - source: {kind: Deployment}
    targets:
      - select: {kind: RoleBinding, name: "cert-reloader:DEPLOYMENT"}
        fieldPaths: [roleRef.name]
        options: {delimiter: ":", index: 1}
      - select: {kind: ClusterRoleBinding, name: "cert-reloader:DEPLOYMENT"}
        fieldPaths: [roleRef.name]
        options: {delimiter: ":", index: 1}
      - select: {name: "cert-reloader:DEPLOYMENT"}
        fieldPaths: [metadata.name]
        options: {delimiter: ":", index: 1}
  # The server gets the sidecar's volume, in place of any that it mounted there.
  - source: {kind: Deployment, fieldPath: "spec.template.spec.initContainers.[name=cert-reloader].name"}
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[mountPath=/tmp/k8s-webhook-server/serving-certs].name"]
        options: {create: true}
  # It reads the key through the sidecar's group. A patch would replace the groups that the pod has.
  - source: {kind: Deployment, fieldPath: "spec.template.spec.initContainers.[name=cert-reloader].securityContext.runAsGroup"}
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.securityContext.supplementalGroups.[=65532]"]
        options: {create: true}
