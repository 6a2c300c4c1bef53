# Values for this project's chart, in the namespace of the release `elastic-operator`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: elastic-operator-webhook-ca}
      # The chart puts its namespace, here elastic-system, in this name.
      inject: [validatingwebhookconfiguration/elastic-operator.elastic-system.k8s.elastic.co]
      targets:
        - {secret: elastic-operator-webhook-cert, service: elastic-operator-webhook}
