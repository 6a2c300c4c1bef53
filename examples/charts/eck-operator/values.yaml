webhook:
  manageCerts: false
  # Any name keeps the caBundle out of the chart. No such Certificate exists, and cert-manager is not needed.
  certManagerCert: none
