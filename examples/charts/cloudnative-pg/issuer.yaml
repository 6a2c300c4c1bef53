# Values for this project's chart, to serve the release `cnpg` in `cnpg-system`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    cloudnative-pg:
      signer: {secret: cnpg-webhook-ca}
      inject:
        - validatingwebhookconfiguration/cnpg-validating-webhook-configuration
        - mutatingwebhookconfiguration/cnpg-mutating-webhook-configuration
      targets:
        - secret: cnpg-system/cnpg-webhook-cert
          service: cnpg-webhook-service
