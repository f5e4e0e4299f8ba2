apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes/kubernetes/issues/101078
description: |
  While one conversion webhook is down, a restarted controller-manager collects no garbage at all.
  Its garbage collector waited for the cache of every resource. The fix gives up on a cache after 30 s.
lab:
  kubernetes: "${{ version }}"
  webhooks: [converter]
  controllerManagers: [{name: kcm, flags: [--controllers=garbagecollector], start: false}]
rules:
  - name: down
    match: {link: webhook}
    when: {manual: true}
    fault: {partition: refuse}
steps:
  - run: |
      kubectl create -f - <<END
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: widgets.example.com}
      spec:
        group: example.com
        scope: Cluster
        names: {kind: Widget, plural: widgets}
        conversion:
          strategy: Webhook
          webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: kube-system, name: converter}}}
        versions:
          - {name: v1, served: true, storage: true, schema: &any {openAPIV3Schema: {type: object}}}
          - {name: v2, served: true, storage: false, schema: *any}
      END
  - expect:
      run: >-
        echo '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}' | kubectl create -f -
      within: 30s
  - enable: down
  # So that its cache cannot answer for the webhook.
  - restart: apiserver-1
  - start: kcm
  - run: |
      uid=$(kubectl create configmap owner -o jsonpath={.metadata.uid})
      kubectl create -f - <<END
      {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "garbage",
       "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "$uid"}]}}
      END
      kubectl delete configmap owner
  - symptom: {objects: {resource: configmaps, name: garbage}, throughout: 50s}
  - symptom: {log: kcm, contains: "conversion webhook for example.com/v1"}
    cases: [reported, control]
cases:
  reported: {vars: {version: 1.30.3}, symptom: present}
  control: {vars: {version: 1.30.3}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.34.3}, symptom: absent}
