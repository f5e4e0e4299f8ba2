apiVersion: kubefault/v1
kind: Scenario
description: Two replicas run as in their pods. The leader is cut off, and the other takes over.
lab:
  certManager: simulated
  programs:
    - {name: first, command: '"$SCENARIO_DIR/bin/manager"', deployment: site-system/site-operator, start: false}
    - {name: second, command: '"$SCENARIO_DIR/bin/manager"', deployment: site-system/site-operator, start: false}
rules:
  - name: cut-off
    match: {link: kube, client: first}
    when: {manual: true}
    fault: {partition: blackhole}
steps:
  - run: cd "$SCENARIO_DIR/config" && kubectl apply -f crd.yml -f manager.yml -f rbac.yml -f webhook.yml
  - start: first
  - expect: {log: first, contains: Starting workers, within: 60s}
  - start: second
  - expect:
      run: |
        echo '{"apiVersion": "web.example.com/v1", "kind": "Site", "metadata": {"name": "bad"}, "spec": {"content": "<script>"}}' | kubectl create -f -
      contains: a site may hold no script
  - enable: cut-off
  - run: |
      echo '{"apiVersion": "web.example.com/v1", "kind": "Site", "metadata": {"name": "shop"}, "spec": {"content": "Open"}}' | kubectl create -f -
  - expect: {objects: {resource: sites, has: status.publishedGeneration=1}, within: 60s}
  - symptom: {calls: {link: kube, client: second, verb: create, resource: configmaps}}
  - symptom: {exited: first, within: 5s}
cases:
  cut-off: {symptom: present}
  control: {faults: false, symptom: absent}
