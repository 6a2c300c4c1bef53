# Puts the issuer in cert-manager's place, in a kubebuilder project. It needs no edit.
# The manager goes on mounting the same Secrets, so its pods do not restart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [issuer.yaml]

patches:
  - target: {group: cert-manager.io}
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
  - target: {annotationSelector: cert-manager.io/inject-ca-from}
    patch: |
      - {op: remove, path: /metadata/annotations/cert-manager.io~1inject-ca-from}

# The webhook's Service, PROJECT-webhook-service, gives the project's namespace and prefix.
replacements:
  - source: {kind: Service, name: webhook-service, fieldPath: metadata.namespace}
    targets:
      - select: {name: cert-issuer}
        fieldPaths: [metadata.namespace]
        options: {create: true}
      - select: {kind: RoleBinding, name: cert-issuer}
        fieldPaths: [subjects.0.namespace]
      - select: {kind: ClusterRoleBinding, name: PROJECT-cert-issuer}
        fieldPaths: [subjects.0.namespace]
  - source: {kind: Service, name: webhook-service, options: {delimiter: -webhook-service}}
    targets:
      - select: {kind: ClusterRole, name: PROJECT-cert-issuer}
        fieldPaths: [rules.0.resourceNames.0, rules.0.resourceNames.1]
        options: {delimiter: "-"}
      - select: {kind: ClusterRoleBinding, name: PROJECT-cert-issuer}
        fieldPaths: [roleRef.name]
        options: {delimiter: "-"}
      - select: {name: PROJECT-cert-issuer}
        fieldPaths: [metadata.name]
        options: {delimiter: "-"}
