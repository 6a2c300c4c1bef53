# Values for this project's chart, to serve the release `vertical-pod-autoscaler` in `vpa`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  definitions:
    vertical-pod-autoscaler:
      signer: {secret: vpa-webhook-ca}
      # The program copies its mounted `ca` to the caBundle, so a new CA must wait for the kubelet.
      settle: 5m
      targets:
        - secret: vpa/vpa-tls-certs
          service: vpa-webhook
          keys: {cert: cert, key: key, ca: ca}
          # During the move, `ca` holds both the old CA and ours.
          keepPreviousCa: true
