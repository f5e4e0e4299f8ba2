apiVersion: kubefault/v1
kind: Plan
description: Every 20 seconds etcd compacts past its watchers, so the apiserver reloads its caches.
rules:
  - name: compacted
    match: {link: etcd, resource: "*"}
    when: {for: 1s, every: 20s}
    fault: {watch: expire}
