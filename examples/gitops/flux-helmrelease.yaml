# Merge this into your HelmRelease. flux-kustomization.yaml has the patches for the other kinds.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: vault, namespace: vault}
spec:
  postRenderers:
    - kustomize:
        patches:
          - target: {kind: MutatingWebhookConfiguration, name: vault-agent-injector-cfg}
            # One operation for each webhook in the object.
            patch: |
              - {op: remove, path: /webhooks/0/clientConfig/caBundle}
