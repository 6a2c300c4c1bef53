# Values for this project's chart, in the namespace of the release `knative-operator`. See docs/charts.md.
issuer:
  enabled: true
  # No `inject`: the program copies ca-cert.pem to its caBundles, and a new CA must wait for that.
  env: {RELOADER_SETTLE: 5m}
  certificates:
    - signer: {secret: operator-webhook-ca}
      targets:
        - secret: operator-webhook-certs
          service: operator-webhook
          keys: {cert: server-cert.pem, key: server-key.pem, ca: ca-cert.pem}
