apiVersion: kubefault/v1
kind: Scenario
cases: {rehearsal: {}, staging: {}}
cluster:
  cases: [staging]
  context: staging
  kubeconfig: config
  proxies: [cp1:9797, "https://cp2:9797", unix:cp3.sock]
  adminTokenFile: token
  adminCA: ca.crt
  ttl: 10s
steadyState:
  baseline: 1m
  recoverWithin: 5m
  checks:
    - {name: ready, run: kubectl get --raw /readyz, every: 5s, timeout: 3s, failures: 3}
    - {name: pods, objects: {resource: pods, namespace: shop, has: status.phase=Running}, atLeast: 2}
    - {name: busy, calls: {link: kube, verb: write}, over: 10s}
    - {name: shop, cases: [staging], http: "https://shop.example.com/health?key=private", status: 204, ca: ca.crt, tokenFile: token}
    - {name: errors, cases: [staging], prometheus: "https://example.com/prometheus", query: error_ratio, atLeast: -1, atMost: 0.01}
rules:
  - {name: slow, match: {link: kube}, when: {manual: true}, fault: {delay: 1s}}
steps:
  - enable: slow
  - expect: {http: "http://127.0.0.1:8080/", contains: open, atLeast: 2, within: 10s}
