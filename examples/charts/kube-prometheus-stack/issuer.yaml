# Values for this project's chart, to serve the release `kube-prometheus-stack` in `monitoring`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    kube-prometheus-stack:
      signer: {secret: kube-prometheus-stack-webhook-ca}
      # Prometheus verifies the operator with a copy of `ca`, which takes a while to reach it.
      settle: 5m
      inject:
        - validatingwebhookconfiguration/kube-prometheus-stack-admission
        - mutatingwebhookconfiguration/kube-prometheus-stack-admission
      targets:
        - secret: monitoring/kube-prometheus-stack-admission
          service: kube-prometheus-stack-operator
          keys: {cert: cert, key: key, ca: ca}
          # During the move, `ca` holds both the old CA and ours.
          keepPreviousCa: true
