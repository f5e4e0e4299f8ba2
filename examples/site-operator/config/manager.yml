apiVersion: v1
kind: Namespace
metadata: {name: site-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: site-system, name: site-operator}
spec:
  selector:
    matchLabels: {app: site-operator}
  template:
    metadata:
      labels: {app: site-operator}
    spec:
      serviceAccountName: site-operator
      containers:
        - name: manager
          image: site-operator
          command: [/manager]
          args: [--leader-elect]
          ports: [{name: webhook, containerPort: 9443}]
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
          volumeMounts: [{name: certs, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}]
      volumes: [{name: certs, secret: {secretName: webhook-server-cert}}]
---
apiVersion: v1
kind: Service
metadata: {namespace: site-system, name: webhook}
spec:
  selector: {app: site-operator}
  ports: [{port: 443, targetPort: webhook}]
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {namespace: site-system, name: self-signed}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {namespace: site-system, name: serving-cert}
spec:
  secretName: webhook-server-cert
  dnsNames: [webhook.site-system.svc]
  issuerRef: {name: self-signed}
