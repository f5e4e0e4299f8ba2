# Every setting of the first Proxy format. Never edit it: later releases have to open it as it is.
apiVersion: kubefault/v1
kind: Proxy
name: cp1
admin: unix:/run/kubefault.sock
adminTokenFile: token
journal: journal.jsonl
journalFaultsOnly: true
plans: [plans/]
seed: 7
allowDestructive: true
listeners:
  - name: etcd
    link: etcd
    listen: 127.0.0.1:12379
    etcdPrefix: /registry
    upstreams: [{name: local, url: "https://127.0.0.1:2379"}]
    tls: {cert: etcd/server.crt, key: etcd/server.key, clientCA: etcd/ca.crt}
    upstreamTLS: {ca: etcd/ca.crt, cert: apiserver-etcd-client.crt, key: apiserver-etcd-client.key}
  - link: kube
    listen: 127.0.0.1:16443
    balance: source-hash
    upstreams: ["https://10.0.0.1:6443", "https://10.0.0.2:6443"]
    tls: {cert: apiserver.crt, key: apiserver.key, clientCA: ca.crt}
    upstreamTLS: {ca: ca.crt, serverName: kubernetes}
    identity: {mode: reissue, issuerCert: ca.crt, issuerKey: ca.key}
  - link: kube
    listen: 127.0.0.1:26443
    upstreams: https://10.0.0.1:6443
    tls: {cert: apiserver.crt, key: apiserver.key, clientCA: ca.crt}
    upstreamTLS: {ca: ca.crt, cert: front-proxy-client.crt, key: front-proxy-client.key}
    identity: {mode: front-proxy}
  - {link: tcp, listen: "127.0.0.1:12380", upstreams: ["127.0.0.1:2380"]}
