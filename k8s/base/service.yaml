apiVersion: v1
kind: Service
metadata:
  name: flowsift
spec:
  selector: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
  ports:
    - {name: http, port: 3000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 3001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Headless: a gRPC channel is one long-lived connection, so the client must balance calls across the pods.
apiVersion: v1
kind: Service
metadata:
  name: flowsift-pods
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
  ports:
    - {name: http, port: 3000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 3001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
