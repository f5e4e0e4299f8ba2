apiVersion: kubefault/v1
kind: Scenario
description: A real controller-manager works through the proxy, and meets the watch and connection faults.
lab:
  kubernetes: 1.34.3
  etcd: 3.5.16
  controllerManagers:
    - name: kcm
      flags: [--controllers=replicaset]
      env: {HTTP2_READ_IDLE_TIMEOUT_SECONDS: "1", HTTP2_PING_TIMEOUT_SECONDS: "2"}
x-sets: &sets {link: kube, client: kcm, resource: replicasets}
rules:
  - {name: held, match: *sets, when: {manual: true}, fault: {watch: hold}}
  - {name: expired, match: *sets, when: {manual: true}, fault: {watch: expire}}
  - {name: hung, match: {link: kube, client: kcm, verb: create, resource: pods}, when: {manual: true}, fault: hang}
  - {name: cut, match: {link: kube, client: kcm}, when: {manual: true}, fault: {partition: {connections: existing}}}
x-pods: &pods kubectl get pods -o name
steps:
  - run: |
      cat > make <<'END'
      echo '{"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "NAME"}, "spec": {
        "selector": {"matchLabels": {"app": "NAME"}}, "template": {"metadata": {"labels": {"app": "NAME"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]}}}}' | sed "s/NAME/$1/g" | kubectl create -f -
      END
      sh make first
  - expect: {run: *pods, contains: first, within: 60s}

  - enable: held
  - run: sh make second && sh make third
  - symptom: {run: *pods, matches: second|third, atMost: 0, throughout: 3s}
  - disable: held
  - expect: {run: *pods, matches: second|third, atLeast: 2, within: 30s}
  - expect: {calls: {<<: *sets, verb: list}, atMost: 0}

  - enable: expired
  - symptom: {calls: {<<: *sets, verb: list}, within: 10s}
  - run: sh make fourth
  - expect: {run: *pods, contains: fourth, within: 30s}
  - disable: expired

  # Pings are answered during a hang, so client-go keeps its connection and waits.
  - enable: hung
  - run: sh make fifth
  - symptom: {run: *pods, contains: fifth, atMost: 0, throughout: 6s}
  - expect: {log: kcm, contains: client connection lost, atMost: 0}
  - disable: hung
  - expect: {run: *pods, contains: fifth, within: 30s}

  # In a blackhole they are not, so it dials again.
  - enable: cut
  - symptom: {log: kcm, contains: client connection lost, within: 10s}
  - run: sh make sixth
  - expect: {run: *pods, contains: sixth, within: 30s}
cases:
  faults: {symptom: present}
  control: {faults: false, symptom: absent}
