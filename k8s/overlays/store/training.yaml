apiVersion: batch/v1
kind: CronJob
metadata:
  name: flowsift-retrain
spec:
  schedule: "0 3 * * 0"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0  # a retry on the same data would fail again
      podFailurePolicy:
        rules:
          - action: Ignore  # an evicted pod is still restarted
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
      activeDeadlineSeconds: 21600
      ttlSecondsAfterFinished: 604800
      template:
        metadata:
          labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: training}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false  # service links would set FLOWSIFT_PORT=tcp://...
          securityContext:
            runAsNonRoot: true
            runAsUser: 1034
            runAsGroup: 1034
            fsGroup: 1034
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          initContainers:
            - name: train
              args: [train, /data/training, --name, flows, --method, all]
              image: flowsift-training
              env:
                - name: OMP_NUM_THREADS  # Arrow and BLAS would count the cores of the node
                  valueFrom:
                    resourceFieldRef: {resource: limits.cpu}
              resources:
                requests: {cpu: 4, memory: 8Gi}
                limits: {cpu: 4, memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: store, mountPath: /store}
                - {name: data, mountPath: /data, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          containers:
            - name: promote
              args: [models, promote, flows-auto, --compare, /data/validation]
              image: flowsift-training
              env:
                - name: OMP_NUM_THREADS  # Arrow and BLAS would count the cores of the node
                  valueFrom:
                    resourceFieldRef: {resource: limits.cpu}
              resources:
                requests: {cpu: 4, memory: 8Gi}
                limits: {cpu: 4, memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: store, mountPath: /store}
                - {name: data, mountPath: /data, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: store
              persistentVolumeClaim: {claimName: flowsift-store}
            - name: data
              persistentVolumeClaim: {claimName: flowsift-data}
            - name: tmp
              emptyDir: {}
---
# The initial training run. kustomization.yaml copies its spec from the CronJob.
apiVersion: batch/v1
kind: Job
metadata:
  name: flowsift-train
spec: {}
