apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}  # two schedulers would split the workers between them
  selector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: scheduler}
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
        - name: scheduler
          image: flowsift-training
          command: [dask, scheduler]
          args: [--host=0.0.0.0, --port=8786, --no-dashboard, --dashboard-address=127.0.0.1:0]
          ports:
            - {name: dask, containerPort: 8786}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {cpu: 1, memory: 4Gi}
          readinessProbe:
            tcpSocket: {port: dask}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: flowsift-scheduler
spec:
  selector: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: scheduler}
  ports:
    - {name: dask, port: 8786, targetPort: dask}
