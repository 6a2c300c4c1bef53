apiVersion: v1
kind: Service
metadata: {name: webhook-service}
spec:
  selector: {control-plane: controller-manager}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: v1
kind: Service
metadata: {name: controller-manager-metrics-service}
spec:
  selector: {control-plane: controller-manager}
  ports: [{port: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller-manager}
spec:
  replicas: 2
  selector: {matchLabels: {control-plane: controller-manager}}
  template:
    metadata: {labels: {control-plane: controller-manager}}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: manager
          image: controller
          command: [python, /code/manager.py]
          readinessProbe: {tcpSocket: {port: 9443}, periodSeconds: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: code, mountPath: /code}
            - {name: webhook-certs, mountPath: /certs/webhook}
            - {name: metrics-certs, mountPath: /certs/metrics}
      volumes:
        - {name: code, configMap: {name: code}}
        - {name: webhook-certs, secret: {secretName: webhook-server-cert}}
        - name: metrics-certs
          secret:
            secretName: metrics-server-cert
            items: [{key: ca.crt, path: ca.crt}, {key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
