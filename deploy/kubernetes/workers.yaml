# One worker in each pod, and as many pods as the promise asks for:
#   freshq promise set timelines fanout --within 60s --min-workers 0 --max-workers 40 --startup 20s
#   kubectl create secret generic freshq-tokens \
#     --from-literal=worker="$(freshq token --role read-write)" --from-literal=keda="$(freshq token --role read-only)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanout
spec:
  selector:
    matchLabels: { app: fanout }
  template:
    metadata:
      labels: { app: fanout }
    spec:
      enableServiceLinks: false
      # Above the consumer's shutdown budget of 32.1 s.
      terminationGracePeriodSeconds: 35
      containers:
        - name: worker
          image: fanout:latest # your program, with the freshq binary beside it
          command: [freshq, work, timelines, --group, fanout, --, /app/fanout]
          env:
            - { name: FRESHQ_URL, value: "http://freshq:6632" }
            - name: FRESHQ_TOKEN
              valueFrom:
                secretKeyRef: { name: freshq-tokens, key: worker }
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: freshq
spec:
  secretTargetRef:
    - { parameter: token, name: freshq-tokens, key: keda }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fanout
spec:
  scaleTargetRef: { name: fanout }
  minReplicaCount: 0
  maxReplicaCount: 40
  pollingInterval: 2
  cooldownPeriod: 30
  advanced:
    horizontalPodAutoscalerConfig:
      # desiredWorkers is already smoothed, so the autoscaler should only follow it.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies: [{ type: Pods, value: 40, periodSeconds: 1 }]
        scaleDown:
          stabilizationWindowSeconds: 0
  triggers:
    - type: metrics-api
      metricType: AverageValue
      authenticationRef: { name: freshq }
      metadata:
        url: http://freshq.default.svc:6632/api/v1/promises/timelines/fanout
        valueLocation: desiredWorkers
        # 0.91 of the workers in one pod. The autoscaler leaves a shortfall of up to 10% alone, so with the whole
        # number, 37 pods would stay 37 while the promise asks for 40.
        targetValue: "0.91"
        authMode: bearer
