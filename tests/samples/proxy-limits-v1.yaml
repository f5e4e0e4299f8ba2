apiVersion: kubefault/v1
kind: Proxy
metrics: 0.0.0.0:9798
limits:
  maxTTL: 10m
  faults: [delay, error]
  maxShare: 0.25
  protect:
    - {resource: leases, namespace: kube-system, name: "kube-*"}
    - {link: kube, userAgent: "backup/*", source: 10.0.0.0/8}
listeners:
  - {link: kube, listen: "127.0.0.1:16443", upstreams: "http://127.0.0.1:8080"}
