# kustomization.yaml fills in NAMESPACE and PROJECT.
apiVersion: v1
kind: ServiceAccount
metadata: {name: cert-issuer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cert-issuer}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-ca, webhook-server-cert, metrics-server-cert]
    verbs: [get, list, watch, update]
  # For `reloader rotate` in the issuer's pod.
  - {apiGroups: [""], resources: [secrets], resourceNames: [webhook-ca], verbs: [patch]}
  # Kubernetes cannot limit `create` by name.
  - {apiGroups: [""], resources: [secrets, events], verbs: [create]}
  # To see what each replica serves.
  - {apiGroups: [""], resources: [services], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cert-issuer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cert-issuer}
subjects: [{kind: ServiceAccount, name: cert-issuer, namespace: NAMESPACE}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: PROJECT-cert-issuer}
rules:
  # One rule for all three kinds: a rule for CRDs alone would cover every CRD while its list of names is empty.
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions]
    resourceNames: [PROJECT-validating-webhook-configuration, PROJECT-mutating-webhook-configuration]
    verbs: [get, list, watch, patch]
  # To find the callers that are not in `inject`, so that a change of CA waits for them too.
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: PROJECT-cert-issuer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: PROJECT-cert-issuer}
subjects: [{kind: ServiceAccount, name: cert-issuer, namespace: NAMESPACE}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cert-issuer}
spec:
  selector: {matchLabels: {app: cert-issuer}}
  template:
    metadata: {labels: {app: cert-issuer}}
    spec:
      serviceAccountName: cert-issuer
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: config, configMap: {name: cert-issuer}}
      containers:
        - name: issuer
          image: webhook-cert-reloader:VERSION
          args: [issue, --config=/etc/reloader/config.yaml]
          ports:
            - {name: cert-metrics, containerPort: 9444}
          readinessProbe: {httpGet: {path: /readyz, port: 9444}, periodSeconds: 2, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 9444}, timeoutSeconds: 5, failureThreshold: 6}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 5m, memory: 64Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/reloader, readOnly: true}
