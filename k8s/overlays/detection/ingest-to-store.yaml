apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift
spec:
  template:
    spec:
      containers:
        - name: service
          volumeMounts:
            - {name: flows, mountPath: /flows}
      volumes:
        - name: flows
          persistentVolumeClaim: {claimName: flowsift-flows}
