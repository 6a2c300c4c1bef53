# Values for this project's chart, to serve the release `cnpg` in `cnpg-system`. See docs/charts.md.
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
