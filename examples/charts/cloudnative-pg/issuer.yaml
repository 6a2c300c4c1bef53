# Values for this project's chart, in the namespace of the release `cnpg`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: cnpg-webhook-ca}
      inject:
        - validatingwebhookconfiguration/cnpg-validating-webhook-configuration
        - mutatingwebhookconfiguration/cnpg-mutating-webhook-configuration
      targets:
        - secret: cnpg-webhook-cert
          service: cnpg-webhook-service
          keys: {cert: apiserver.crt, key: apiserver.key, ca: ca.crt}
