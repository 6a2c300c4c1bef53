apiVersion: v2
name: webhook-cert-reloader
description: Rotate a Kubernetes webhook's certificate with no restart and no failed admission
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [admission, certificates, sidecar, tls, webhook]
