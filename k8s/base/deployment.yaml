apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift
spec:
  # No replica count: the autoscaler owns it, and each apply would reset it.
  selector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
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
      # The preStop sleep, then up to FLOWSIFT_CLIENT_TIMEOUT to drain HTTP, and the same for gRPC.
      terminationGracePeriodSeconds: 90
      containers:
        - name: service
          image: flowsift
          args: [serve]
          ports:
            - {name: http, containerPort: 3000}
            - {name: grpc, containerPort: 3001}
          envFrom:
            - configMapRef: {name: flowsift}
          env:
            - name: FLOWSIFT_TOKEN
              valueFrom:
                secretKeyRef: {name: flowsift, key: token}
            - name: FLOWSIFT_PREVIOUS_TOKEN
              valueFrom:
                secretKeyRef: {name: flowsift, key: previous-token, optional: true}
            - name: OMP_NUM_THREADS  # Arrow and BLAS would count the cores of the node
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:  # one worker is started for each CPU of the limit
            requests: {cpu: 2, memory: 3Gi}
            limits: {cpu: 2, memory: 3Gi}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # keep serving until every node has removed this endpoint
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
      affinity:
        nodeAffinity:
          # Prefer nodes labelled as CPU-optimised, then the compute-optimised instance families of two clouds.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: flowsift/cpu-heavy, operator: In, values: ["true"]}
            - weight: 50
              preference:
                matchExpressions:
                  - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c]}
            - weight: 50
              preference:
                matchExpressions:
                  - {key: cloud.google.com/machine-family, operator: In, values: [c2, c2d, c3, c3d, c4, c4d]}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
