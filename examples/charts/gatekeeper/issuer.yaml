# Values for this project's chart, to serve the release `gatekeeper` in `gatekeeper-system`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    gatekeeper:
      signer: {secret: gatekeeper-webhook-ca}
      inject:
        - validatingwebhookconfiguration/gatekeeper-validating-webhook-configuration
        - mutatingwebhookconfiguration/gatekeeper-mutating-webhook-configuration
      targets:
        - secret: gatekeeper-system/gatekeeper-webhook-server-cert
          service: gatekeeper-webhook-service
          # Gatekeeper shows the same leaf to external data providers.
          usages: [server, client]
          # If its rotator is ever turned on again, it keeps its CA, and no call fails.
          keepPreviousCa: true
