# Values for this project's chart, to serve the release `knative-operator` in `knative-operator`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  definitions:
    knative-operator:
      signer: {secret: operator-webhook-ca}
      # No `inject`: the program copies ca-cert.pem to its caBundles, and a new CA must wait for that.
      settle: 5m
      targets:
        - secret: knative-operator/operator-webhook-certs
          service: operator-webhook
          keys: {cert: server-cert.pem, key: server-key.pem, ca: ca-cert.pem}
          # During the move, ca-cert.pem holds both the old CA and ours.
          keepPreviousCa: true
