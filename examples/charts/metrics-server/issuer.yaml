# Values for this project's chart, in the namespace of the release `metrics-server`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: metrics-server-ca}
      inject: [apiservice/v1beta1.metrics.k8s.io]
      targets:
        - {secret: metrics-server-tls, service: metrics-server}
