apiVersion: kubefault/v1
kind: Scenario
description: The Python client, which speaks HTTP/1.1 and JSON, works through the proxy and meets its faults.
lab: {etcd: 3.5.16}
x-maps: &maps {link: kube, userAgent: "OpenAPI-Generator/*", resource: configmaps}
rules:
  - {name: race, match: {<<: *maps, verb: update}, when: {count: 1}, fault: conflict}
  - {name: old, match: {<<: *maps, verb: get}, fault: {stale: {versions: 1}}}
  - {name: gone, match: {<<: *maps, event: MODIFIED}, fault: {watch: expire}}
steps:
  - run: /usr/bin/python3 -c 'import kubernetes' || { echo this test needs python3-kubernetes; exit 127; }
  - run: |
      /usr/bin/python3 - > seen <<'END'
      from kubernetes import client, config, watch
      config.load_kube_config()
      api = client.CoreV1Api()
      made = api.create_namespaced_config_map("default", {"metadata": {"name": "a"}, "data": {"value": "old"}})
      start, made.data = made.metadata.resource_version, {"value": "new"}
      try:
          api.replace_namespaced_config_map("a", "default", made)
      except client.ApiException as error:
          print("update:", error.status)
          api.replace_namespaced_config_map("a", "default", made)
      print("read:", api.read_namespaced_config_map("a", "default").data["value"])
      try:
          for event in watch.Watch().stream(api.list_namespaced_config_map, "default", resource_version=start, timeout_seconds=1):
              print("watch:", event["type"])
      except client.ApiException as error:
          print("watch:", error.status)
      END
    proxy: true
  - symptom: {run: cat seen, contains: "update: 409\nread: old\nwatch: 410\n"}
  - {expect: {run: cat seen, contains: "read: new\nwatch: MODIFIED\n"}, cases: [control]}
cases:
  faults: {symptom: present}
  control: {faults: false, symptom: absent}
