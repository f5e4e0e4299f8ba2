# The settings for who gets in, and for what a guard sees. Never edit it: later releases have to open it as it is.
apiVersion: kubefault/v1
kind: Proxy
guards:
  - {name: liveness, url: "http://127.0.0.1:2379/health", userAgent: kube-probe/1.34}
  - {name: direct, url: "http://127.0.0.1:2379/version", bypassProxy: true}
listeners:
  - {link: etcd, listen: "0.0.0.0:12379", upstreams: "http://127.0.0.1:2379", intercept: true, exposeUpstream: true}
  - link: etcd
    listen: 127.0.0.1:22379
    upstreams: https://10.0.0.2:2379
    tls: {cert: server.crt, key: server.key, clientCA: ca.crt}
    upstreamTLS: {ca: ca.crt, cert: apiserver.crt, key: apiserver.key}
    allowClientCerts: [backup.crt]
