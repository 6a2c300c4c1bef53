injector:
  certs: {secretName: vault-injector-tls}
