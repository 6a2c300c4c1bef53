# Values for this project's chart, in the namespace of the release `keda`. See docs/charts.md.
issuer:
  enabled: true
  # KEDA's parts verify each other with the mounted ca.crt, so a new CA must wait for the kubelet.
  env: {RELOADER_SETTLE: 5m}
  certificates:
    - signer: {secret: keda-ca}
      inject:
        - validatingwebhookconfiguration/keda-admission
        - apiservice/v1beta1.external.metrics.k8s.io
      targets:
        - secret: kedaorg-certs
          service: [keda-operator, keda-operator-metrics-apiserver, keda-admission-webhooks]
          usages: [server, client]
