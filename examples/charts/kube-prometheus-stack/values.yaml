prometheusOperator:
  admissionWebhooks:
    patch: {enabled: false}
    # Without its Jobs the chart changes to Fail, and a first install's own rules would be refused.
    failurePolicy: Ignore
