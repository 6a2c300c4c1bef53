# Values for this project's chart, to serve the release `kyverno` in `kyverno`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  definitions:
    kyverno-admission:
      # The chart puts its namespace in the Secrets' names.
      signer: {secret: kyverno-admission-signer}
      # No `inject`: Kyverno copies the bundle to its caBundles, and a new CA must wait for that.
      settle: 5m
      bundle: {secret: kyverno/kyverno-svc.kyverno.svc.kyverno-tls-ca, key: tls.crt}
      targets:
        - secret: kyverno/kyverno-svc.kyverno.svc.kyverno-tls-pair
          service: kyverno-svc
    kyverno-cleanup:
      signer: {secret: kyverno-cleanup-signer}
      # No `inject`: Kyverno copies the bundle to its caBundles, and a new CA must wait for that.
      settle: 5m
      bundle: {secret: kyverno/kyverno-cleanup-controller.kyverno.svc.kyverno-tls-ca, key: tls.crt}
      targets:
        - secret: kyverno/kyverno-cleanup-controller.kyverno.svc.kyverno-tls-pair
          service: kyverno-cleanup-controller
