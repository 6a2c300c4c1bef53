# With these defaults the chart installs nothing, and only lends named templates to your own chart.
# docs/deploying.md shows how to use them.

image:
  # A chart from `make release` names its own image here, and pulls that by digest. With the chart in a
  # checkout, build the Dockerfile, and push the image where your nodes can pull it.
  repository: webhook-cert-reloader
  # Empty: the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent

# The sidecar that the named templates add to your pods. `serviceAccount`, `secret`, `service` and `trust`
# may hold templates, such as "{{ .Release.Name }}-tls".
sidecar:
  # Your pods' ServiceAccount, which cert-reloader.rbac binds.
  serviceAccount: ""

  # The name of its container and its volume. A second sidecar in one pod needs another, as well as another
  # `certDir` and `metricsPort`.
  name: cert-reloader

  # Choose one source. With `secret`, the account may read that Secret and no other. A list of several goes
  # to certDir/NAME.
  secret: ""
  # The other two select by label, so the account may read every Secret in the namespace.
  # These are the `name` and `manager-identity` labels of Gardener's secrets manager.
  serverSecretName: ""
  identity: ""
  labelSelector: ""
  # The Secret's keys for the certificate, the key and, optionally, the CA. Empty: [tls.crt, tls.key, ca.crt].
  secretKeys: []

  # Your webhook's Service. With the issuer on, it then issues `secret` for this Service's names, and
  # injects the CA into each object that `trust` lists.
  service: ""
  # Whose caBundles must trust a new leaf. Empty or `auto`: those that call it, which takes a ClusterRole that
  # lists four kinds. A list, such as [validatingwebhookconfiguration/policy]: just those. `none`: no ClusterRole.
  trust: []
  # Where the sidecar checks what your server really serves, or "off". Empty: 127.0.0.1:9443, if it is there.
  probeAddress: ""
  # A pod is Ready only while the caBundles trust its leaf, so a bad rollout stalls and a stuck replica leaves
  # its Service. Turn it off if whatever writes your caBundle waits for Ready pods.
  readinessProbe:
    enabled: true
  # Lets it create Events, which show its faults in `kubectl describe pod`. It works without them.
  events: true

  # Where tls.crt and tls.key appear. The default is controller-runtime's.
  certDir: /tmp/k8s-webhook-server/serving-certs
  # Other names for those files, in the same order as `secretKeys`.
  fileNames: []
  metricsPort: 9444
  # Any other setting of `reloader run`, such as {RELOADER_NOTIFY_URL: "http://127.0.0.1:8080/reload"}.
  env: {}
  # Further mounts of your pod's volumes, such as for a pid file or a source cluster's kubeconfig.
  volumeMounts: []
  resources:
    requests: {cpu: 5m, memory: 64Mi}

# `reloader issue`: makes and rotates CAs and leaves, and injects the caBundles.
issuer:
  enabled: false
  # For the CA and the leaf of `sidecar.service` and of the example, such as
  # {lifetime: 24h, refresh: 12h, key: rsa-2048}. Empty: ECDSA P-256, for a year and for 90 days.
  # With `ca: {external: true}`, you put your own CA in the Secret `<sidecar.secret>-ca`, and renew it.
  # Otherwise that Secret must be absent, empty or the issuer's own, unless `ca: {adopt: true}`.
  ca: {}
  leaf: {}
  # Further definitions, as in docs/issuer.md, each under a name of your choice. The issuer's RBAC is derived
  # from them. Helm merges this map, so several -f files add up.
  definitions: {}
  # Let it list and watch the four kinds that hold a caBundle, and read the targets' Services and EndpointSlices.
  # With that it finds callers that are not in `inject`, and sees what each replica serves.
  observe: true
  clusterDomain: cluster.local
  # Replicas need no leader. One is enough, since certificates are renewed long before they expire.
  replicas: 1
  env: {}
  resources:
    requests: {cpu: 5m, memory: 64Mi}

# `reloader sign`: approves and signs CertificateSigningRequests. docs/client-certificates.md explains the policies.
signer:
  enabled: false
  # Required: the spec.signerName to handle, such as example.com/agents.
  signerName: ""
  # Required: a Secret in this namespace with the CA as tls.crt and tls.key.
  caSecret: ""
  # node-client, client or serving.
  policy: node-client
  # Approve this group's requests, and renewals. Empty: approve nothing.
  approveGroup: ""
  # What the policies client and serving may issue.
  allowedNames: []
  allowedGroups: []
  replicas: 1
  env: {}
  resources:
    requests: {cpu: 5m, memory: 64Mi}

# `reloader proxy`: an impersonation proxy. It can act as any user; read docs/client-certificates.md first.
proxy:
  enabled: false
  # auto runs it only where no control-plane node is visible; enabled and disabled are what they say.
  # In every mode its account may impersonate anyone. Only `enabled: false` takes that right away.
  mode: auto
  # The name or address by which callers reach it. Empty: it keeps a LoadBalancer Service.
  endpoint: ""
  # A Secret in this namespace with the pair to serve. Empty: it issues its own.
  tlsSecret: ""
  # The CA of callers' certificates: one key of a ConfigMap in this namespace. No name: tokens only.
  clientCA: {configMap: "", key: ca.crt}
  replicas: 2
  env: {}
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# `reloader audit --serve`: checks every webhook in the cluster, whoever made it. It only reads.
audit:
  enabled: false
  # Lets it read every Secret in the cluster by name. Without that it judges only what is served now, and cannot
  # warn of a Secret that would break the next pod, or of a certificate that nothing renews.
  readSecrets: false
  # Lets it read the API server's /metrics, which tell whether calls fail. Without them it sees only handshakes.
  readMetrics: true
  # Lets it read cert-manager's Certificates, which tell when a CA is renewed.
  readCertificates: true
  # Lets it watch the objects that have a caBundle. Without that a change waits for the next sync period.
  watch: true
  replicas: 1
  # Such as {RELOADER_WARN_WITHIN: 14d}.
  env: {}
  resources:
    requests: {cpu: 10m, memory: 96Mi}

# A working system to try: the issuer, and a two-replica webhook with the sidecar. It judges only this
# namespace's ConfigMaps that are labelled webhook-cert-reloader/example=true.
example:
  enabled: false

# For the pods that this chart makes. Your own pods are yours to configure.
pods:
  annotations: {}
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# These cover every reloader container in the namespace, so turn them on in one release there.
monitoring:
  # The Prometheus Operator's objects. `labels` are those by which your Prometheus selects them.
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Where your readers find docs/troubleshooting.md. Each alert adds its own anchor.
    runbookUrl: docs/troubleshooting.md
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
