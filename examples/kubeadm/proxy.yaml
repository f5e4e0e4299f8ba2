# Save as /etc/kubernetes/kubefault/proxy.yaml, with this node's address in place of 192.0.2.10.
apiVersion: kubefault/v1
kind: Proxy
name: cp1
admin: unix:/run/kubefault/admin.sock
journal: /var/log/kubefault/journal.jsonl
journalFaultsOnly: true
# Without this, the apiserver's long-lived connections to etcd would stay direct until it restarts.
interceptExisting: true
limits:
  maxTTL: 30m
  # Not `rewind`, whatever the flags.
  faults: [delay, error, timeout, hang, reset, stale, conflict, bandwidth, truncate, watch, partition, goaway]
  # A leader that loses its Lease exits, and a node without its own has its pods evicted. A rule can still cut off a
  # node on the kube link. There is no `maxShare`, since a slow disk or an election hits every call.
  protect:
    - {link: etcd, resource: leases}
    - {link: kube, resource: leases, client: [system:kube-controller-manager, system:kube-scheduler]}
listeners:
  - name: etcd-1
    link: etcd
    listen: 127.0.0.1:12379
    intercept: true
    upstreams: ["https://127.0.0.1:2379"]
    tls: {cert: ../pki/etcd/server.crt, key: ../pki/etcd/server.key, clientCA: ../pki/etcd/ca.crt}
    upstreamTLS: {ca: ../pki/etcd/ca.crt, cert: ../pki/apiserver-etcd-client.crt, key: ../pki/apiserver-etcd-client.key}
    # etcd calls itself with the first, and etcdctl is run with either. kubeadm's etcd gives all of them the same rights.
    allowClientCerts: [../pki/etcd/server.crt, ../pki/etcd/healthcheck-client.crt]
  - name: kube-1
    link: kube
    listen: 192.0.2.10:16443
    intercept: true
    upstreams: ["https://192.0.2.10:6443"]
    tls: {cert: ../pki/apiserver.crt, key: ../pki/apiserver.key, clientCA: ../pki/ca.crt}
    upstreamTLS: {ca: ../pki/ca.crt, cert: ../pki/front-proxy-client.crt, key: ../pki/front-proxy-client.key}
    identity: {mode: front-proxy}
# Their probes are intercepted like any client's, so they meet the same faults.
guards:
  # What the kubelet sees. It restarts the apiserver after 80 s of this failing; the guard trips within 20 s.
  - name: liveness
    url: https://192.0.2.10:6443/livez
    userAgent: kube-probe/kubefault
    every: 5s
    timeout: 5s
    tls: {ca: ../pki/ca.crt}
  # Faults on calls spare /livez. This is an ordinary read from etcd, of the one object that kubeadm lets anybody read.
  - name: reads
    url: https://192.0.2.10:6443/api/v1/namespaces/kube-public/configmaps/cluster-info
    every: 5s
    timeout: 5s
    tls: {ca: ../pki/ca.crt}
  - {name: etcd, url: "http://127.0.0.1:2381/health"}
