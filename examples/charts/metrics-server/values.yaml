# These values are for the metrics-server chart, version 3.13.1.
# By default nothing verifies its certificate, so there is no CA to keep. On a running release, the metrics API is
# down from the upgrade until the issuer runs and the new pod is Ready.

tls:
  type: existingSecret
  # With the lookup, the chart renders the leaf as the caBundle.
  existingSecret: {name: metrics-server-tls, lookup: false}
apiService: {insecureSkipTLSVerify: false}
