# These values are for the sample chart of kubebuilder 4.15.0.
# On a running release, stop cert-manager first, as docs/takeover.md describes. Without cert-manager, the chart's
# ServiceMonitor skips verification.

certManager: {enabled: false}
manager:
  # This list replaces your chart's, so keep the arguments that it has.
  args:
    - --leader-elect
    - --webhook-cert-path=/tmp/k8s-webhook-server/serving-certs
    - --metrics-cert-path=/tmp/k8s-metrics-server/metrics-certs
  extraVolumes:
    - {name: webhook-certs, secret: {secretName: webhook-server-cert}}
    - {name: metrics-certs, secret: {secretName: metrics-server-cert}}
  extraVolumeMounts:
    - {name: webhook-certs, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
    - {name: metrics-certs, mountPath: /tmp/k8s-metrics-server/metrics-certs, readOnly: true}
