admissionController:
  certGen: {enabled: false}
  # Without certGen the chart renders no webhook configuration, so the program has to make it.
  registerWebhook: true
