# Larger than FLOWSIFT_RETENTION_GIB, because batches accumulate while the detector is stopped.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flowsift-flows
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
