# Any injectCaFrom keeps the caBundle out of the chart. This one names no Certificate, so cert-manager is not needed.
proxyInjector: {externalSecret: true, injectCaFrom: linkerd/none}
profileValidator: {externalSecret: true, injectCaFrom: linkerd/none}
policyValidator: {externalSecret: true, injectCaFrom: linkerd/none}
