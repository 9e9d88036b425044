apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flowsift-store
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
# Populate this volume with the directories training/ and validation/.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flowsift-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
