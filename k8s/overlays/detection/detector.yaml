apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift-detector
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: detector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: detector}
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
        - name: detector
          image: flowsift-training
          # With --wait, a replacement pod stands by until its predecessor releases the database lock.
          args: [detect, --follow, --wait, --metrics-host=0.0.0.0, --metrics-port=3200]
          ports:
            - {name: metrics, containerPort: 3200}
          envFrom:
            - configMapRef: {name: flowsift}
          env:
            - name: FLOWSIFT_DATABASE
              valueFrom:
                secretKeyRef: {name: flowsift-database, key: url}
            - name: OMP_NUM_THREADS  # Arrow and BLAS would count the cores of the node
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: 2, memory: 6Gi}
            limits: {cpu: 2, memory: 6Gi}
          readinessProbe:
            tcpSocket: {port: metrics}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: flows, mountPath: /flows}
            - {name: flows, mountPath: /store, subPath: models}  # the triage models
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: flows
          persistentVolumeClaim: {claimName: flowsift-flows}
        - name: tmp
          emptyDir: {}
