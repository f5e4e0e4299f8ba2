apiVersion: kubefault/v1
kind: Scenario
needs: [{name: Helm, run: helm version, hint: put helm on your PATH}]
lab:
  kubernetes: 1.30.3
  etcd: [{}, {}, {}]
  apiservers: [{etcd: etcd-2, hostname: cp1}]
  webhooks: [converter, {name: policy, resources: [pods, pods/status], failurePolicy: Ignore, timeout: 2s}]
  aggregatedAPIs: [{name: metrics, apiVersion: metrics.k8s.io/v1beta1, resource: pods}]
steps:
  - moveLeader: etcd-2
  - pause: leader
  - resume: leader
  - kill: follower
  - start: follower
  - compact: all
  - defragment: [leader, etcd-3]
  - snapshot: backup
  - restore: backup
    flags: [--skip-hash-check]
  - restart: apiserver-1
    version: 1.34.3
    mayFail: true
