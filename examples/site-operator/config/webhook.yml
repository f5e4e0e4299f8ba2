apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: site-operator
  annotations: {cert-manager.io/inject-ca-from: site-system/serving-cert}
webhooks:
  - name: sites.web.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: site-system, name: webhook, path: /validate-web-example-com-v1-site}
    rules:
      - {apiGroups: [web.example.com], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [sites]}
