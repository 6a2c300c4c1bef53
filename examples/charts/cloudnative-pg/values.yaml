# With this variable the operator makes no certificate, and reads apiserver.crt and apiserver.key.
additionalEnv:
  - {name: WEBHOOK_CERT_DIR, value: /run/secrets/cnpg.io/webhook}
