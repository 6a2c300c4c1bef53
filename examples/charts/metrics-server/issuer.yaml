# Values for this project's chart, to serve the release `metrics-server` in `kube-system`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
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
