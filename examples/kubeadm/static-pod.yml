# Save as /etc/kubernetes/manifests/kubefault.yaml. Removing that file takes the proxy out again.
apiVersion: v1
kind: Pod
metadata:
  name: kubefault
  namespace: kube-system
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  # If it dies, traffic flows directly, and should stay that way until somebody has looked.
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: kubefault
      image: example.com/kubefault:0.1.0
      args: [proxy, --config=/etc/kubernetes/kubefault/proxy.yaml, --log-format=json]
      resources:
        requests: {cpu: 250m, memory: 128Mi}
      securityContext:
        # kubeadm's keys are root's alone.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: config, mountPath: /etc/kubernetes/kubefault, readOnly: true}
        - {name: run, mountPath: /run/kubefault}
        - {name: log, mountPath: /var/log/kubefault}
        # File by file, so that it sees no CA's key.
        - {name: pki, subPath: ca.crt, mountPath: /etc/kubernetes/pki/ca.crt, readOnly: true}
        - {name: pki, subPath: apiserver.crt, mountPath: /etc/kubernetes/pki/apiserver.crt, readOnly: true}
        - {name: pki, subPath: apiserver.key, mountPath: /etc/kubernetes/pki/apiserver.key, readOnly: true}
        - {name: pki, subPath: front-proxy-client.crt, mountPath: /etc/kubernetes/pki/front-proxy-client.crt, readOnly: true}
        - {name: pki, subPath: front-proxy-client.key, mountPath: /etc/kubernetes/pki/front-proxy-client.key, readOnly: true}
        - {name: pki, subPath: apiserver-etcd-client.crt, mountPath: /etc/kubernetes/pki/apiserver-etcd-client.crt, readOnly: true}
        - {name: pki, subPath: apiserver-etcd-client.key, mountPath: /etc/kubernetes/pki/apiserver-etcd-client.key, readOnly: true}
        - {name: pki, subPath: etcd/ca.crt, mountPath: /etc/kubernetes/pki/etcd/ca.crt, readOnly: true}
        - {name: pki, subPath: etcd/healthcheck-client.crt, mountPath: /etc/kubernetes/pki/etcd/healthcheck-client.crt, readOnly: true}
        - {name: pki, subPath: etcd/server.crt, mountPath: /etc/kubernetes/pki/etcd/server.crt, readOnly: true}
        - {name: pki, subPath: etcd/server.key, mountPath: /etc/kubernetes/pki/etcd/server.key, readOnly: true}
  volumes:
    - {name: config, hostPath: {path: /etc/kubernetes/kubefault, type: Directory}}
    - {name: pki, hostPath: {path: /etc/kubernetes/pki, type: Directory}}
    - {name: run, hostPath: {path: /run/kubefault, type: DirectoryOrCreate}}
    - {name: log, hostPath: {path: /var/log/kubefault, type: DirectoryOrCreate}}
