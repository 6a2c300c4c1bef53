# Values for this project's chart, in the namespace of the release `external-secrets`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: external-secrets-webhook-ca}
      inject:
        - validatingwebhookconfiguration/secretstore-validate
        - validatingwebhookconfiguration/externalsecret-validate
      targets:
        - {secret: external-secrets-webhook, service: external-secrets-webhook}
