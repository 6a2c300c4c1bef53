# These values are for the kube-prometheus-stack chart, version 88.5.3.
# Without its Jobs, the chart's default failurePolicy changes from Ignore to Fail, which refuses a first install's own
# rules. Unless you have chosen a policy, set prometheusOperator.admissionWebhooks.failurePolicy=Ignore, as `reloader
# adopt` does.
# With admissionWebhooks.deployment.enabled, add that Service to the target.

prometheusOperator:
  admissionWebhooks:
    patch: {enabled: false}
