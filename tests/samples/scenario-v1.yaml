# The first scenario format. Never edit it: later releases have to open it as it is.
apiVersion: kubefault/v1
kind: Scenario
description: A full etcd refuses a write.
source: https://example.com/report
seed: 7
vars: {version: "3.4", key: /registry/pods/default/web}
lab:
  kubernetes: 1.30
  etcd:
    - {name: store, version: "${{ version }}", flags: [--max-txn-ops=200], env: {GOMAXPROCS: "2"}}
  apiservers:
    - {name: api, cases: [with-apiserver]}
rules:
  - name: full
    match: {link: etcd, verb: write, client: etcdctl}
    when: {manual: true}
    fault: {error: no-space}
steps:
  - run: etcdctl put ${{ key }} old
    proxy: true
    timeout: 30s
  - expect: {log: store, matches: "ready to serve", atLeast: 1, within: 10s}
  - run: etcdctl watch --rev=1 ${{ key }} > watched &
    proxy: true
  - expect: {run: cat watched, contains: old, within: 30s}
  - enable: full
  - symptom:
      run: etcdctl put ${{ key }} new
      proxy: true
      contains: database space exceeded
      exit: 1
  - {expect: {fired: full, atMost: 1, throughout: 100ms}, cases: [faulty]}
  - expect: {calls: {link: etcd, resource: pods, verb: update}}
  - disable: [full]
  - sleep: 10ms
  - {expect: {exited: api}, cases: [with-apiserver]}
cases:
  faulty: {description: As reported., symptom: present}
  control: {faults: false, symptom: absent, vars: {key: /registry/pods/default/other}}
  with-apiserver:
