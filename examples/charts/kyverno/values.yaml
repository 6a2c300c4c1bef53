# These values are for the kyverno chart, version 3.9.0.

admissionController:
  container:
    extraArgs: {disableCertManagerController: true}
cleanupController:
  extraArgs: {disableCertManagerController: true}
