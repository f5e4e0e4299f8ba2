apiVersion: v1
kind: ServiceAccount
metadata: {namespace: site-system, name: site-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: site-operator}
rules:
  - {apiGroups: [web.example.com], resources: [sites], verbs: [get, list, watch]}
  - {apiGroups: [web.example.com], resources: [sites/status, sites/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: site-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: site-operator}
subjects: [{kind: ServiceAccount, namespace: site-system, name: site-operator}]
