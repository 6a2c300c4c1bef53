tls:
  type: existingSecret
  # With the lookup, the chart renders the leaf as the caBundle.
  existingSecret: {name: metrics-server-tls, lookup: false}
apiService: {insecureSkipTLSVerify: false}
