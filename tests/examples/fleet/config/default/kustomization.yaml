# A small project with the names that kubebuilder scaffolds, on cert-manager.
namespace: fleet-system
namePrefix: fleet-
resources: [manager.yaml, webhooks.yaml, certificates.yaml]
configMapGenerator: [{name: code, files: [manager.py]}]
replacements:
  - source: {kind: Service, name: webhook-service, fieldPath: metadata.namespace}
    targets: [{select: {kind: CustomResourceDefinition}, fieldPaths: [spec.conversion.webhook.clientConfig.service.namespace]}]
