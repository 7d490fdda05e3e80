# kubectl create secret generic freshq --from-literal=FRESHQ_DATABASE_URL=... --from-literal=FRESHQ_AUTH_SECRET=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshq
spec:
  replicas: 2
  selector:
    matchLabels: { app: freshq }
  template:
    metadata:
      labels: { app: freshq }
    spec:
      # The service is named freshq, so its links would be FRESHQ_* variables.
      enableServiceLinks: false
      # Above the drain of 7 s, and the 20 s that requests in flight then have.
      terminationGracePeriodSeconds: 30
      containers:
        - name: freshq
          image: freshq:0.1.0 # built from the Dockerfile
          args: [serve, --log-format, json]
          envFrom:
            - secretRef: { name: freshq }
          ports:
            - { name: http, containerPort: 6632 }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
          # Not /health: a broker outlasts an outage of its database by itself.
          livenessProbe:
            httpGet: { path: /health/live, port: http }
          # It answers only once the schema is up to date, and an upgrade may have to wait for a dump.
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            failureThreshold: 900
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1536Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata:
  name: freshq
spec:
  selector: { app: freshq }
  ports:
    - { name: http, port: 6632, targetPort: http }
