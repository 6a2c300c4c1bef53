# These values are for the ingress-nginx chart, version 4.15.1.

controller:
  admissionWebhooks:
    patch: {enabled: false}
