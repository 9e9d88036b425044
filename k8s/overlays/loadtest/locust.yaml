apiVersion: batch/v1
kind: Job
metadata:
  name: flowsift-loadtest
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: loadtest, flowsift/client: "true"}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1034
        runAsGroup: 1034
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: locust
          image: flowsift-training
          workingDir: /app
          command: [locust]
          args:
            - --locustfile=loadtests/locustfile.py
            - --host=http://flowsift.flowsift:3000
            - --model=flows-auto  # receives simulated Zeek flows unless --flows is set
            - --headless
            - --only-summary
            - --users=4
            - --spawn-rate=4
            - --run-time=60s
            # Shipper is omitted, because its flows would raise real alerts.
            - SingleEvent
            - GrpcColumns
          env:
            - name: FLOWSIFT_TOKEN
              valueFrom:
                secretKeyRef: {name: flowsift, key: token}
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {cpu: 1, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
