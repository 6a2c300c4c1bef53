# Values for this project's chart, in the namespace of the release `kube-prometheus-stack`. See docs/charts.md.
issuer:
  enabled: true
  # Prometheus verifies the operator with a copy of `ca`, which takes a while to reach it.
  env: {RELOADER_SETTLE: 5m}
  certificates:
    - signer: {secret: kube-prometheus-stack-webhook-ca}
      inject:
        - validatingwebhookconfiguration/kube-prometheus-stack-admission
        - mutatingwebhookconfiguration/kube-prometheus-stack-admission
      targets:
        - secret: kube-prometheus-stack-admission
          service: kube-prometheus-stack-operator
          keys: {cert: cert, key: key, ca: ca}
