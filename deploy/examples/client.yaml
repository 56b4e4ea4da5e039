# An application that locks through a Python, Go or Java client, and the sidecar that serves it. This one is
# clients/go/examples/controller: every replica stays warm, and one leads. Build its image, or name your own.
#   kubectl logs --prefix -l app=reconciler -c reconciler
apiVersion: tenure.dev/v1
kind: DistributedLock
metadata: {name: reconciler}
spec:
  mode: Agent
  selector: {matchLabels: {app: reconciler}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reconciler}
spec:
  replicas: 2
  selector: {matchLabels: {app: reconciler}}
  template:
    metadata: {labels: {app: reconciler}}
    spec:
      initContainers:
        - name: tenure
          image: tenure:0.1.0
          args: [sidecar, --socket, /var/run/tenure/sidecar.sock]
          restartPolicy: Always # It starts before the application, and stops after it.
          startupProbe:
            exec: {command: [/tenure, probe, --sidecar, /var/run/tenure/sidecar.sock]}
            periodSeconds: 1
            failureThreshold: 30
          volumeMounts:
            - {name: socket, mountPath: /var/run/tenure}
            - {name: tenure, mountPath: /var/run/secrets/tenure}
      containers:
        - name: reconciler
          image: reconciler:1
          command: [/bin/controller]
          volumeMounts: [{name: socket, mountPath: /var/run/tenure}]
      volumes:
        - {name: socket, emptyDir: {}}
        - name: tenure
          projected:
            sources:
              - serviceAccountToken: {audience: tenure, path: token}
              - configMap: {name: tenure-ca}
