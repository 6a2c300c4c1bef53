# Put in the URL the name by which your API server reaches this machine.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: policy-dev}
webhooks:
  - name: policy-dev.example.com
    clientConfig: {url: "https://127.0.0.1:9443/validate"}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
    objectSelector: {matchLabels: {webhook-cert-reloader/example: "true"}}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
