# Values for this project's chart, in the namespace of the release `vault`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: vault-injector-ca}
      inject: [mutatingwebhookconfiguration/vault-agent-injector-cfg]
      targets:
        - {secret: vault-injector-tls, service: vault-agent-injector-svc}
