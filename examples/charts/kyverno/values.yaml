admissionController:
  container:
    extraArgs: {disableCertManagerController: true}
cleanupController:
  extraArgs: {disableCertManagerController: true}
