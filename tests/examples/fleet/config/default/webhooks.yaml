apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validating-webhook-configuration
  annotations: {cert-manager.io/inject-ca-from: fleet-system/fleet-serving-cert}
webhooks:
  - name: validating.fleet.example.com
    clientConfig: {service: {name: webhook-service, path: /admit}}
    rules: [{apiGroups: [fleet.example.com], apiVersions: [v2], operations: [CREATE], resources: [ships]}]
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mutating-webhook-configuration
  annotations: {cert-manager.io/inject-ca-from: fleet-system/fleet-serving-cert}
webhooks:
  - name: mutating.fleet.example.com
    clientConfig: {service: {name: webhook-service, path: /admit}}
    rules: [{apiGroups: [fleet.example.com], apiVersions: [v2], operations: [CREATE], resources: [ships]}]
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ships.fleet.example.com
  annotations: {cert-manager.io/inject-ca-from: fleet-system/fleet-serving-cert}
spec:
  group: fleet.example.com
  names: {kind: Ship, plural: ships}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      clientConfig: {service: {name: fleet-webhook-service, namespace: system, path: /convert}}
      conversionReviewVersions: [v1]
