# These values are for the cloudnative-pg chart, version 0.29.0.
# Set WEBHOOK_CERT_DIR in the operator's config, as below. As a variable of the pod, it also makes the operator read
# apiserver.crt and apiserver.key.

# With this setting the operator makes no certificate. It goes on reading tls.crt and tls.key.
config:
  data: {WEBHOOK_CERT_DIR: /run/secrets/cnpg.io/webhook}
# The audit cannot see that setting, and goes by this label.
podLabels: {webhook-cert-reloader/rotator-off: "true"}
