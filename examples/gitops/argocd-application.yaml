# Merge this into your Application. ignoreDifferences hides the fields from the diff, and RespectIgnoreDifferences
# keeps a sync off them too. Do not use Replace=true, which blanks them.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: policy, namespace: argocd}
spec:
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
    - group: apiextensions.k8s.io
      kind: CustomResourceDefinition
      jsonPointers: [/spec/conversion/webhook/clientConfig/caBundle]
    - group: apiregistration.k8s.io
      kind: APIService
      jsonPointers: [/spec/caBundle]
    # If the chart renders the Secret too. Without this, each sync puts the chart's pair back.
    - kind: Secret
      name: policy-webhook-tls
      jsonPointers: [/data]
  syncPolicy:
    syncOptions: [RespectIgnoreDifferences=true]
