# These values are for the vault chart, version 0.34.1.
# On a running release, the rollout ends only once the issuer runs, and calls can fail while the old pod still writes
# the caBundle.
# The chart always renders a caBundle, which Helm 4 refuses as a conflict. --force-conflicts would blank it, and pods
# would start without their agent. So give each upgrade the present one:
#   --set injector.certs.caBundle="$(kubectl get mutatingwebhookconfiguration vault-agent-injector-cfg \
#     -o 'jsonpath={.webhooks[0].clientConfig.caBundle}')"

injector:
  certs: {secretName: vault-injector-tls}
