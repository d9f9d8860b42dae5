apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The socket is for its owner and this group.
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # It starts before the worker and stops after it, so that the last reports get through.
        - name: relay
          image: finalgate
          restartPolicy: Always
          env:
            - { name: FINALGATE_UPSTREAM, value: "https://finalgate:7420" }
            - { name: FINALGATE_CA_FILE, value: /authority/ca.crt }
            - { name: FINALGATE_LISTEN, value: "unix:/socket/gate" }
          startupProbe:
            httpGet: { path: /healthz, port: 7421 }
            periodSeconds: 1
            failureThreshold: 30
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: socket, mountPath: /socket }
            - { name: authority, mountPath: /authority, readOnly: true }
      containers:
        - name: worker
          image: worker
          env:
            - { name: FINALGATE_URL, value: "unix:/socket/gate" }
            - name: FINALGATE_TOKEN
              valueFrom: { secretKeyRef: { name: worker, key: token } }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: socket, mountPath: /socket }
      volumes:
        - name: socket
          emptyDir: { medium: Memory }
        - name: authority
          configMap: { name: finalgate-authority }
