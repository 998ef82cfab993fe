# Replicas with TLS and tokens. Before applying it, push the server image, put its name below, and:
#
#   kubectl create secret tls preferencenet-tls --cert cert.pem --key key.pem
#   kubectl create secret generic preferencenet --from-file tokens.toml \
#       --from-literal labels-url=postgresql://USER:PASSWORD@HOST/labels
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: preferencenet-models
spec:
  # The trainer writes here, and every replica reads.
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 5Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: preferencenet
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: preferencenet }
  template:
    metadata:
      labels: { app: preferencenet }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: server
          image: preferencenet-server:latest
          args:
            - --workers=2
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --tokens=/secrets/tokens.toml
          env:
            # Metrics show revenue and have no token: let only Prometheus reach this port.
            - { name: PN_METRICS, value: "0.0.0.0:9090" }
            - name: PN_LABELS
              valueFrom:
                secretKeyRef: { name: preferencenet, key: labels-url }
            # Replicas must share the delivery ledger. Its tables can be in the same database.
            - name: PN_DELIVERY
              valueFrom:
                secretKeyRef: { name: preferencenet, key: labels-url }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9090 }
          # Kubernetes' gRPC probe cannot use TLS. /health ignores the database, as auctions do.
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 2
          # The kernel accepts connections even for a frozen process, so the probe needs an answer.
          # Unlike /health, /live does not need a mechanism.
          livenessProbe:
            httpGet: { path: /live, port: metrics }
            timeoutSeconds: 5
          startupProbe:
            httpGet: { path: /live, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          lifecycle:
            # Lets callers learn that the pod is leaving before it stops taking calls.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /data/models, readOnly: true }
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: preferencenet-models }
        - name: tls
          secret: { secretName: preferencenet-tls }
        - name: secrets
          secret: { secretName: preferencenet }
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: preferencenet
spec:
  # Headless: a gRPC channel keeps one connection, so clients must balance over the pods themselves.
  # The server has them reconnect every 30 s, which is when they find new pods.
  clusterIP: None
  selector: { app: preferencenet }
  ports:
    - { name: grpc, port: 50051 }
