# Values for this project's chart, to serve the release `external-secrets` in `external-secrets`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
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
