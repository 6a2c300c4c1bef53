# Values for this project's chart, in the namespace of the release `linkerd-control-plane`. See docs/charts.md.
issuer:
  enabled: true
  # The webhooks only. The mesh's own trust anchor and issuer stay as they are.
  certificates:
    - signer: {secret: linkerd-webhook-ca}
      inject:
        - mutatingwebhookconfiguration/linkerd-proxy-injector-webhook-config
        - validatingwebhookconfiguration/linkerd-sp-validator-webhook-config
        - validatingwebhookconfiguration/linkerd-policy-validator-webhook-config
      targets:
        - {secret: linkerd-proxy-injector-k8s-tls, service: linkerd-proxy-injector}
        - {secret: linkerd-sp-validator-k8s-tls, service: linkerd-sp-validator}
        - {secret: linkerd-policy-validator-k8s-tls, service: linkerd-policy-validator}
