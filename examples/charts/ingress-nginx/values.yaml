controller:
  admissionWebhooks:
    patch: {enabled: false}
