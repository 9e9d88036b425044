apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowsift
spec:
  template:
    spec:
      initContainers:
        # BentoML requires these directories, and the service mounts the store read-only.
        - name: create-store-directories
          image: flowsift
          command: [mkdir, -p]
          args: [/store/bentos, /store/envs, /store/models, /store/tmp]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /store}
      containers:
        - name: service
          volumeMounts:
            # No subPath: the kubelet creates a missing one as root, which can make it unwritable for training.
            - {name: store, mountPath: /store, readOnly: true}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: flowsift-store}
