# Values for this project's chart, to serve the release `vault` in `vault`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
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
