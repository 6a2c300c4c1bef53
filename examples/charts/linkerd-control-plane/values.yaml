# These values are for the linkerd-control-plane chart, version edge-26.8.3.
# On a running release, start the issuer first, and wait for its leaves. Helm deletes a Secret that the chart no
# longer renders, so before the upgrade, annotate the three Secrets with helm.sh/resource-policy=keep.

# Any injectCaFrom keeps the caBundle out of the chart. This one names no Certificate, so cert-manager is not needed.
proxyInjector: {externalSecret: true, injectCaFrom: linkerd/none}
profileValidator: {externalSecret: true, injectCaFrom: linkerd/none}
policyValidator: {externalSecret: true, injectCaFrom: linkerd/none}
