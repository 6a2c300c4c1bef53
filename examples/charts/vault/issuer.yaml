# Values for this project's chart, to serve the release `vault` in `vault`. See docs/charts.md.
issuer:
  enabled: true
  observe: true
  definitions:
    vault:
      signer: {secret: vault-injector-ca}
      inject:
        - mutatingwebhookconfiguration/vault-agent-injector-cfg
      targets:
        - secret: vault/vault-injector-tls
          service: vault-agent-injector-svc
