apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift-workers
spec:
  replicas: 4
  selector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # service links would set FLOWSIFT_PORT=tcp://...
      securityContext:
        runAsNonRoot: true
        runAsUser: 1034
        runAsGroup: 1034
        fsGroup: 1034
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: flowsift-training
          command: [dask, worker]
          args:
            - tcp://flowsift-scheduler:8786
            - --nthreads=1  # one task at a time, which may use every CPU of the limit
            - --memory-limit=1.0  # 100% of the container's limit
            - --no-nanny  # Kubernetes restarts the worker
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            - name: OMP_NUM_THREADS  # Arrow and BLAS would count the cores of the node
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {cpu: 2, memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: flowsift-data}
        - name: tmp
          emptyDir: {}
