# These values are for the gatekeeper chart, version 3.23.0.
# The chart renders its Secret, empty. On a new cluster the issuer has made it first, so install with
# --take-ownership.
# An external data provider that verifies Gatekeeper must follow its ca.crt, which now changes.

# Not externalCertInjection: on a running release, that makes Helm delete the Secret.
controllerManager: {disableCertRotation: true}
audit: {disableCertRotation: true}
