# Values for this project's chart, to serve the release `ingress-nginx` in `ingress-nginx`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    ingress-nginx:
      signer: {secret: ingress-nginx-webhook-ca}
      inject:
        - validatingwebhookconfiguration/ingress-nginx-admission
      targets:
        - secret: ingress-nginx/ingress-nginx-admission
          service: ingress-nginx-controller-admission
          keys: {cert: cert, key: key, ca: ca}
