# With this setting the operator makes no certificate. It goes on reading tls.crt and tls.key.
config:
  data: {WEBHOOK_CERT_DIR: /run/secrets/cnpg.io/webhook}
# The audit cannot see that setting, and goes by this label.
podLabels: {webhook-cert-reloader/rotator-off: "true"}
