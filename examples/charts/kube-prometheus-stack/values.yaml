prometheusOperator:
  admissionWebhooks:
    patch: {enabled: false}
