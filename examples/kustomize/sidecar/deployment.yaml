apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      volumes:
        - {name: cert-reloader, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
      initContainers:
        - name: cert-reloader
          image: webhook-cert-reloader:VERSION
          restartPolicy: Always
          envFrom: [{configMapRef: {name: cert-reloader}}]
          ports: [{name: cert-metrics, containerPort: 9444}]
          startupProbe: {httpGet: {path: /readyz, port: 9444}, periodSeconds: 1, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /trustz, port: 9444}, periodSeconds: 2, failureThreshold: 3, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: 9444}, timeoutSeconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {requests: {cpu: 5m, memory: 64Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: cert-reloader, mountPath: /tmp/k8s-webhook-server/serving-certs}
