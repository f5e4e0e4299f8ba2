# The settings for a proxy that runs for long. Never edit it: later releases have to open it as it is.
apiVersion: kubefault/v1
kind: Proxy
admin: 0.0.0.0:9797
adminTokenFile: token
adminTLS: {cert: admin.crt, key: admin.key}
dryRun: true
maxHeld: 1GiB
drainTimeout: 20s
interceptExisting: true
logFormat: json
journal: journal.jsonl
journalMaxSize: 10MiB
journalKeep: 2
guards:
  - {url: "http://127.0.0.1:2381/health"}
  - name: apiserver
    url: https://127.0.0.1:6443/readyz?verbose
    every: 5s
    timeout: 1s
    failures: 4
    tls: {ca: ca.crt, cert: probe.crt, key: probe.key, serverName: kubernetes}
listeners:
  - {link: etcd, listen: "127.0.0.1:12379", upstreams: "http://127.0.0.1:2379", intercept: true, rewriteMembers: true}
  - link: etcd
    listen: "[::]:22379"
    upstreams: http://10.0.0.2:2379
    intercept: ["10.0.0.2:2379", "[2001:db8::2]:2379"]
    rewriteMembers: {"http://10.0.0.3:2379": "http://10.0.0.3:12379"}
