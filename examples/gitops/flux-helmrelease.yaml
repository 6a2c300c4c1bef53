# Merge this into your HelmRelease. flux-kustomization.yaml has the patches for the other kinds.
# driftDetection.ignore is not enough, since an upgrade still applies the field. Do not use upgrade.force.
# If Flux has applied the field before, the first sync without it can blank it until the issuer repairs it.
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
