# Values for this project's chart, to serve the release `external-secrets` in `external-secrets`. See docs/charts.md.
issuer:
  enabled: true
  observe: true
  definitions:
    external-secrets:
      signer: {secret: external-secrets-webhook-ca}
      inject:
        - validatingwebhookconfiguration/secretstore-validate
        - validatingwebhookconfiguration/externalsecret-validate
      targets:
        - secret: external-secrets/external-secrets-webhook
          service: external-secrets-webhook
          # It exits unless the first CA in ca.crt signed its leaf.
          keepPreviousCa: false
