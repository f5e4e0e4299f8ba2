apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/helm/helm/issues/8987
description: |
  After one failed upgrade, each further one says that another operation is in progress.
  Helm first stores the release as pending, and that is its lock. Here the write is applied and its reply is lost, so
  Helm gives up without knowing that it holds the lock. It does not show what interrupted the reporters' upgrades.
needs: {name: Helm 3.4 or later on the PATH, run: helm version}
rules:
  - name: lost-reply
    match: {link: kube, verb: create, resource: secrets, name: "sh.helm.release.*"}
    when: {manual: true, count: 1}
    fault: {timeout: {after: 100ms, commit: true}}
x-upgrade: &upgrade HOME=$PWD helm upgrade --install shop ./shop
steps:
  - run: "mkdir shop && echo '{apiVersion: v2, name: shop, version: 1.0.0}' > shop/Chart.yaml"
  - {run: *upgrade, proxy: true}
  - enable: lost-reply
  - symptom: {run: *upgrade, proxy: true, exit: 1}
  - symptom: {run: *upgrade, proxy: true, contains: another operation (install/upgrade/rollback) is in progress}
cases:
  reported: {symptom: present}
  control: {faults: false, symptom: absent}
