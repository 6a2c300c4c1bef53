# Not externalCertInjection: on a running release, that makes Helm delete the Secret.
controllerManager: {disableCertRotation: true}
audit: {disableCertRotation: true}
