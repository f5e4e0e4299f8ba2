apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kubernetes-client/javascript/issues/1933
description: |
  The JavaScript client's informer starts watches as fast as it can once its resourceVersion has expired.
  It missed a 410 that came as an event, and so kept the version. This expires one watch.
needs:
  name: Node.js, and @kubernetes/client-node ${{ version }} in a folder below $CLIENTS
  run: cd "$CLIENTS/client-node-${{ version }}" && node -e 'import("@kubernetes/client-node")'
  hint: npm install --prefix "$CLIENTS/client-node-${{ version }}" @kubernetes/client-node@${{ version }}
lab:
  programs:
    - name: informer
      command: |
        cd "$CLIENTS/client-node-${{ version }}" && exec node --input-type=module <<END
        import { CoreV1Api, KubeConfig, makeInformer } from "@kubernetes/client-node";

        const config = new KubeConfig();
        config.loadFromDefault();
        const list = () => config.makeApiClient(CoreV1Api).listNamespacedConfigMap({ namespace: "default" });
        const informer = makeInformer(config, "/api/v1/namespaces/default/configmaps", list);
        informer.on("add", (added) => console.log("added", added.metadata.name));
        await informer.start();
        END
rules:
  - name: expires
    match: {link: kube, client: informer, resource: configmaps}
    when: {manual: true, count: 1}
    fault: {watch: expire}
steps:
  - expect: {calls: {link: kube, client: informer, verb: watch}, within: 60s}
  - run: kubectl create configmap first
  - expect: {log: informer, contains: added first, within: 10s}
  - enable: expires
  - symptom: {calls: {link: kube, client: informer, verb: watch}, atLeast: 30, within: 8s}
cases:
  reported: {vars: {version: 1.0.0-rc6}, symptom: present}
  control: {vars: {version: 1.0.0-rc6}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.0.0}, symptom: absent}
