# Values for this project's chart, in the namespace of the release `gatekeeper`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: gatekeeper-webhook-ca}
      inject:
        - validatingwebhookconfiguration/gatekeeper-validating-webhook-configuration
        - mutatingwebhookconfiguration/gatekeeper-mutating-webhook-configuration
      targets:
        # Gatekeeper shows the same leaf to external data providers.
        - {secret: gatekeeper-webhook-server-cert, service: gatekeeper-webhook-service, usages: [server, client]}
