# These values are for the external-secrets chart, version 2.9.0.
# The chart renders its Secret, empty. On a new cluster the issuer has made it first, so install with
# --take-ownership.
# Renew leaves with more than lookaheadInterval left. With crds.conversion.enabled, add those CRDs to `inject`.

certController: {create: false}
webhook:
  # The webhook exits if its leaf ends within this time, which is 90 days by default.
  lookaheadInterval: 24h
