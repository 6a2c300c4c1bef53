# Merge this into your Kustomization. Keep only the patches for fields that the manifests have: the others fail.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: policy, namespace: flux-system}
spec:
  patches:
    - target: {kind: (Validating|Mutating)WebhookConfiguration, name: policy}
      # One operation for each webhook in the object.
      patch: |
        - {op: remove, path: /webhooks/0/clientConfig/caBundle}
    - target: {kind: CustomResourceDefinition, name: ships.fleet.example.com}
      patch: |
        - {op: remove, path: /spec/conversion/webhook/clientConfig/caBundle}
    - target: {kind: APIService, name: v1.metrics.example.com}
      patch: |
        - {op: remove, path: /spec/caBundle}
    - target: {kind: Secret, name: policy-webhook-tls}
      # Flux then creates the Secret if it is missing, and leaves its data to the issuer.
      patch: |
        apiVersion: v1
        kind: Secret
        metadata: {name: policy-webhook-tls, annotations: {kustomize.toolkit.fluxcd.io/ssa: IfNotPresent}}
