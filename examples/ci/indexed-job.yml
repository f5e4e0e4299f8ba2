# Runs `make test` under the built-in faults, in four pods that each have labs of their own.
# The image holds your tests, kubefault, and the lab's programs:
#   RUN KUBEFAULT_CACHE_DIR=/opt/kubefault kubefault fetch etcd kube-apiserver kubectl
# Afterwards, merge the shards wherever the volume is mounted: kubefault report /results --out /results/report
apiVersion: batch/v1
kind: Job
metadata:
  name: fault-matrix
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A failed shard is a result: it is not run again, and the others go on.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: shard
          image: example.com/your-operator-tests
          command: [sh, -c]
          # Kubernetes counts from 0, and kubefault from 1.
          args:
            - exec kubefault matrix --lab --seeds 2 --shard "`expr "$JOB_COMPLETION_INDEX" + 1`/4" --out /results -- make test
          env:
            # The pod's user has another home than the one who built the image.
            - {name: KUBEFAULT_CACHE_DIR, value: /opt/kubefault}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: results, mountPath: /results}
      volumes:
        - name: results
          # It needs the access mode ReadWriteMany.
          persistentVolumeClaim: {claimName: fault-matrix-results}
