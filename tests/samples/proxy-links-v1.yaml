apiVersion: kubefault/v1
kind: Proxy
listeners:
  - name: peer
    link: peer
    listen: 0.0.0.0:12380
    upstreams: ["https://192.0.2.10:2380"]
    tls: {cert: etcd/peer.crt, key: etcd/peer.key, clientCA: etcd/ca.crt}
    upstreamTLS: {ca: etcd/ca.crt}
    identity: {mode: reissue, issuerCert: etcd/ca.crt, issuerKey: etcd/ca.key}
  - name: policy
    link: webhook
    listen: 0.0.0.0:8443
    upstreams: ["https://192.0.2.11:9443"]
    tls: {cert: policy.crt, key: policy.key}
    upstreamTLS: {ca: policy-ca.crt, serverName: policy.system.svc}
  - name: metrics
    link: aggregated
    listen: 0.0.0.0:8444
    upstreams: ["https://192.0.2.12:10250"]
    tls: {cert: metrics.crt, key: metrics.key, clientCA: front-proxy-ca.crt}
    upstreamTLS: {ca: metrics-ca.crt, cert: front-proxy-client.crt, key: front-proxy-client.key}
