# Values for this project's chart, to serve the release `metrics-server` in `kube-system`. See docs/charts.md.
issuer:
  enabled: true
  observe: true
  definitions:
    metrics-server:
      signer: {secret: metrics-server-ca}
      inject:
        - apiservice/v1beta1.metrics.k8s.io
      targets:
        - secret: kube-system/metrics-server-tls
          service: metrics-server
