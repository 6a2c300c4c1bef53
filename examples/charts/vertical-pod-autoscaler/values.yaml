# These values are for the vertical-pod-autoscaler chart, version 0.11.0.
# On a running release, the upgrade removes Helm's webhook configuration, and the new pods make their own.

admissionController:
  certGen: {enabled: false}
  # Without certGen the chart renders no webhook configuration, so the program has to make it.
  registerWebhook: true
