# These values are for the eck-operator chart, version 3.5.0.
# Helm deletes a Secret that the chart no longer renders, so before the upgrade, annotate
# elastic-operator-webhook-cert with helm.sh/resource-policy=keep.

webhook:
  manageCerts: false
  # Any name keeps the caBundle out of the chart. No such Certificate exists, and cert-manager is not needed.
  certManagerCert: none
