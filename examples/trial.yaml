# The example webhooks refuse this ConfigMap, since it has no `owner` label. The tutorials send it as a dry run.
apiVersion: v1
kind: ConfigMap
metadata:
  name: trial
  labels: {webhook-cert-reloader/example: "true"}
