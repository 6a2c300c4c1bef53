# A webhook with the sidecar beside it, without Helm. Needs Kubernetes 1.29 or later.
# Replace the two images, the namespace, and the Secret's name in both places.
apiVersion: v1
kind: ServiceAccount
metadata: {name: webhook, namespace: policy}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: webhook-certs, namespace: policy}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [webhook-server], verbs: [list, watch]}
  # For `kubectl describe pod`. If RELOADER_NAMESPACE moves the rule above, this one stays with the pod.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: webhook-certs, namespace: policy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: webhook-certs}
subjects: [{kind: ServiceAccount, name: webhook, namespace: policy}]
---
# Lets the trust gate find the objects that call the webhook.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: policy-webhook-certs}
rules:
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: policy-webhook-certs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: policy-webhook-certs}
subjects: [{kind: ServiceAccount, name: webhook, namespace: policy}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: webhook, namespace: policy}
spec:
  # A restart of the sidecar takes its pod out of the Service.
  replicas: 2
  # An old pod may hold the only trusted pair, so none goes until a new one is Ready.
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: webhook}}
  template:
    metadata: {labels: {app: webhook}}
    spec:
      serviceAccountName: webhook
      securityContext:
        # The sidecar's group, through which the webhook reads the key. OpenShift would refuse it as an fsGroup.
        supplementalGroups: [65532]
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: certs, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
      initContainers:
        - name: cert-reloader
          image: webhook-cert-reloader:VERSION
          restartPolicy: Always
          env:
            - {name: RELOADER_SECRET, value: webhook-server}
          ports:
            - {name: cert-metrics, containerPort: 9444}
          # The webhook starts only once a pair is on disk.
          startupProbe: {httpGet: {path: /readyz, port: 9444}, periodSeconds: 1, failureThreshold: 150}
          # The pod is in its Service only while the caBundle trusts what it serves.
          # Remove this if whatever writes your caBundle waits for Ready pods.
          readinessProbe: {httpGet: {path: /trustz, port: 9444}, periodSeconds: 2, failureThreshold: 3, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 9444}, timeoutSeconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 5m, memory: 64Mi}}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: certs, mountPath: /tmp/k8s-webhook-server/serving-certs}
      containers:
        - name: webhook
          image: your-webhook:1.0
          securityContext: *restricted
          volumeMounts:
            - {name: certs, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
