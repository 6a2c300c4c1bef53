# Values for this project's chart, to serve the release `elastic-operator` in `elastic-system`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    eck-operator:
      # The chart puts its namespace in the name of its webhook configuration.
      signer: {secret: elastic-operator-webhook-ca}
      inject:
        - validatingwebhookconfiguration/elastic-operator.elastic-system.k8s.elastic.co
      targets:
        - secret: elastic-system/elastic-operator-webhook-cert
          service: elastic-operator-webhook
