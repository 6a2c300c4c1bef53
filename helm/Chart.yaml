apiVersion: v2
name: webhook-cert-reloader
description: Rotate a Kubernetes webhook's certificate with no restart and no failed admission
type: application
# The one place where the version is written. The wheel, the image and the Makefile read this line.
version: &version 0.3.0
appVersion: *version
kubeVersion: ">=1.25.0-0"
keywords: [admission, certificates, sidecar, tls, webhook]
