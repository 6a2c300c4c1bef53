apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: selfsigned-issuer}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving-cert}
spec: {secretName: webhook-server-cert}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: metrics-certs}
spec: {secretName: metrics-server-cert}
