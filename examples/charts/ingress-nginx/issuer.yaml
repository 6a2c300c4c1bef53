# Values for this project's chart, to serve the release `ingress-nginx` in `ingress-nginx`. See docs/charts.md.
issuer:
  enabled: true
  observe: true
  definitions:
    ingress-nginx:
      signer: {secret: ingress-nginx-webhook-ca, lifetime: 365d}
      inject:
        - validatingwebhookconfiguration/ingress-nginx-admission
      targets:
        - secret: ingress-nginx/ingress-nginx-admission
          service: ingress-nginx-controller-admission
          lifetime: 90d
          keys: {cert: cert, key: key, ca: ca}
