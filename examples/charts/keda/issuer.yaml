# Values for this project's chart, to serve the release `keda` in `keda`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    keda:
      signer: {secret: keda-ca}
      # KEDA's parts verify each other with the mounted ca.crt, so a new CA must wait for the kubelet.
      settle: 5m
      inject:
        - validatingwebhookconfiguration/keda-admission
        - apiservice/v1beta1.external.metrics.k8s.io
      targets:
        - secret: keda/kedaorg-certs
          service: [keda-operator, keda-operator-metrics-apiserver, keda-admission-webhooks]
          usages: [server, client]
          # If its rotator is ever turned on again, it keeps its CA, and no call fails.
          keepPreviousCa: true
