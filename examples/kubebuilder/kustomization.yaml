# Copy this folder to config/reloader in a kubebuilder project, and edit this file and config.yaml.
# docs/takeover.md has the steps.
resources: [../default]
components: [component]
images: [{name: webhook-cert-reloader, newName: registry.example.com/webhook-cert-reloader, newTag: VERSION}]
configMapGenerator: [{name: cert-issuer, files: [config.yaml]}]
# Lets the issuer write to a CRD. Give one operation for each CRD in config.yaml, or remove the patch.
patches:
  - target: {kind: ClusterRole, name: .*-cert-issuer}
    patch: '- {op: add, path: /rules/0/resourceNames/-, value: ships.fleet.example.com}'
