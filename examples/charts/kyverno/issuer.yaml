# Values for this project's chart, in the namespace of the release `kyverno`. See docs/charts.md.
issuer:
  enabled: true
  # No `inject`: Kyverno copies each bundle to its caBundles, and a new CA must wait for that.
  env: {RELOADER_SETTLE: 5m}
  # The chart puts its namespace, here kyverno, in the Secrets' names.
  certificates:
    - signer: {secret: kyverno-admission-signer}
      bundle: {secret: kyverno-svc.kyverno.svc.kyverno-tls-ca, key: tls.crt}
      targets:
        - {secret: kyverno-svc.kyverno.svc.kyverno-tls-pair, service: kyverno-svc}
    - signer: {secret: kyverno-cleanup-signer}
      bundle: {secret: kyverno-cleanup-controller.kyverno.svc.kyverno-tls-ca, key: tls.crt}
      targets:
        - {secret: kyverno-cleanup-controller.kyverno.svc.kyverno-tls-pair, service: kyverno-cleanup-controller}
