apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift-console
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: console}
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
        - name: console
          image: flowsift-training
          args: [console, --host=0.0.0.0, --port=3100]
          ports:
            - {name: http, containerPort: 3100}
          envFrom:
            - configMapRef: {name: flowsift-console}
          env:
            - name: FLOWSIFT_DATABASE
              valueFrom:
                secretKeyRef: {name: flowsift-database, key: url}
            - name: OMP_NUM_THREADS  # Arrow and BLAS would count the cores of the node
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: 2, memory: 6Gi}  # retraining uses up to 4 GiB
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: flows, mountPath: /flows}  # uploads go to its inbox
            - {name: flows, mountPath: /store, subPath: models}  # the triage models
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: flows
          persistentVolumeClaim: {claimName: flowsift-flows}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: flowsift-console
spec:
  selector: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: console}
  ports:
    - {name: http, port: 3100, targetPort: http, appProtocol: http}
