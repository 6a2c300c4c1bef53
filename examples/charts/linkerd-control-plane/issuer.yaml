# Values for this project's chart, to serve the release `linkerd-control-plane` in `linkerd`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    linkerd-control-plane:
      # The webhooks only. The mesh's own trust anchor and issuer stay as they are.
      signer: {secret: linkerd-webhook-ca}
      inject:
        - mutatingwebhookconfiguration/linkerd-proxy-injector-webhook-config
        - validatingwebhookconfiguration/linkerd-sp-validator-webhook-config
        - validatingwebhookconfiguration/linkerd-policy-validator-webhook-config
      targets:
        - secret: linkerd/linkerd-proxy-injector-k8s-tls
          service: linkerd-proxy-injector
        - secret: linkerd/linkerd-sp-validator-k8s-tls
          service: linkerd-sp-validator
        - secret: linkerd/linkerd-policy-validator-k8s-tls
          service: linkerd-policy-validator
