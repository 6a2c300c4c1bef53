# kubectl create namespace policy && kubectl apply -n policy -f webhook.yaml
{apiVersion: v1, kind: ServiceAccount, metadata: {name: policy}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: policy}, rules: [
  {apiGroups: [""], resources: [secrets, events], verbs: [create]},
  {apiGroups: [""], resources: [secrets], resourceNames: [policy-tls, policy-tls-ca], verbs: [get, list, watch, update]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: policy},
  roleRef: {kind: Role, name: policy}, subjects: [{kind: ServiceAccount, name: policy}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: policy}, rules: [
  {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [policy],
    verbs: [get, list, watch, patch]},
  {apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io], verbs: [list, watch],
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions, apiservices]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: policy},
  roleRef: {kind: ClusterRole, name: policy}, subjects: [{kind: ServiceAccount, name: policy, namespace: policy}]}
---
{apiVersion: v1, kind: Service, metadata: {name: policy},
  spec: {selector: {app: policy}, ports: [{port: 443, targetPort: 9443}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: policy}
spec:
  replicas: 2
  selector: {matchLabels: {app: policy}}
  template:
    metadata: {labels: {app: policy}}
    spec:
      serviceAccountName: policy
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: webhook
          image: your-webhook:1.0  # Python, this project, fastapi, uvicorn, webhook.py and a numeric USER.
          command: [python, -m, webhook]
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          readinessProbe: {httpGet: {scheme: HTTPS, port: 9443, path: /readyz}, periodSeconds: 2}
          livenessProbe: {httpGet: {scheme: HTTPS, port: 9443, path: /livez}, initialDelaySeconds: 60}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: policy}
webhooks:
  - name: policy.example.com
    clientConfig: {service: {namespace: policy, name: policy, path: /validate}}  # The pods add the caBundle.
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
    objectSelector: {matchLabels: {webhook-cert-reloader/example: "true"}}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
