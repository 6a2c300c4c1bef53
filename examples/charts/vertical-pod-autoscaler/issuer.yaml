# Values for this project's chart, in the namespace of the release `vertical-pod-autoscaler`. See docs/charts.md.
issuer:
  enabled: true
  # The program copies its mounted `ca` to the caBundle, so a new CA must wait for the kubelet.
  env: {RELOADER_SETTLE: 5m}
  certificates:
    - signer: {secret: vpa-webhook-ca}
      targets:
        - {secret: vpa-tls-certs, service: vpa-webhook, keys: {cert: cert, key: key, ca: ca}}
