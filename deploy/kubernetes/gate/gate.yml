apiVersion: apps/v1
kind: Deployment
metadata:
  name: finalgate
spec:
  replicas: 3
  template:
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set variables named FINALGATE_… after the Service.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: finalgate }
      initContainers:
        # Only this container is given the owner's role.
        - name: migrate
          image: finalgate
          args: [migrate, --grant, gate]
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: finalgate, key: owner-database-url } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: gate
          image: finalgate
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: finalgate, key: database-url } }
            - name: FINALGATE_KEYS
              valueFrom: { secretKeyRef: { name: finalgate, key: keys } }
            - { name: FINALGATE_TLS_CERT, value: /tls/tls.crt }
            - { name: FINALGATE_TLS_KEY, value: /tls/tls.key }
            # Where reviewers reach the pages.
            - { name: FINALGATE_PUBLIC_URL, value: "https://finalgate:7420" }
          ports:
            - { name: grpc, containerPort: 7420 }
            - { name: metrics, containerPort: 7421 }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 4
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          lifecycle:
            # The Service must stop sending connections before the gate stops taking them.
            preStop: { sleep: { seconds: 5 } }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: finalgate-tls, defaultMode: 288 }
---
apiVersion: v1
kind: Service
metadata:
  name: finalgate
spec:
  ports:
    - { name: grpc, port: 7420, targetPort: grpc }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: finalgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: finalgate }
