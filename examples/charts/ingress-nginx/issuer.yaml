# Values for this project's chart, in the namespace of the release `ingress-nginx`. See docs/charts.md.
issuer:
  enabled: true
  certificates:
    - signer: {secret: ingress-nginx-webhook-ca}
      inject: [validatingwebhookconfiguration/ingress-nginx-admission]
      targets:
        - secret: ingress-nginx-admission
          service: ingress-nginx-controller-admission
          keys: {cert: cert, key: key, ca: ca}
