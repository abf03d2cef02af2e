# Two supervisors. Set the image and Consul's address, and first create their secret:
#   kubectl create namespace sluicegate
#   kubectl -n sluicegate create secret generic sluicegate --from-file=consul-token --from-file=api-token
apiVersion: v1
kind: Namespace
metadata: {name: sluicegate}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sluicegate, namespace: sluicegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sluicegate}
rules:
  # A pod is deleted only if it is unready, has an abandoned template, and blocks the rollout of a StatefulSet.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Patched for the annotations that record a pause, a failure or a success, and for a revert.
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [replicasets, controllerrevisions], verbs: [list]}
  # Only for an audit. Its --remove-nodes also needs delete.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sluicegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluicegate}
subjects: [{kind: ServiceAccount, name: sluicegate, namespace: sluicegate}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sluicegate, namespace: sluicegate}
spec:
  replicas: 2
  selector:
    matchLabels: {app: sluicegate}
  template:
    metadata:
      labels: {app: sluicegate}
    # No readiness gate here: with both supervisors down, nothing could open it.
    spec:
      serviceAccountName: sluicegate
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: sluicegate}}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: supervisor
          image: sluicegate:0.1.0
          args: [supervise, --platform, kubernetes, --listen, "0.0.0.0:4650", --output, json]
          env:
            - {name: CONSUL_HTTP_ADDR, value: "http://consul-server.consul:8500"}
            - {name: CONSUL_HTTP_TOKEN_FILE, value: /secrets/consul-token}
            - {name: SLUICEGATE_API_TOKEN_FILE, value: /secrets/api-token}
          ports: [{name: http, containerPort: 4650}]
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: secrets, mountPath: /secrets, readOnly: true}]
      volumes: [{name: secrets, secret: {secretName: sluicegate}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sluicegate, namespace: sluicegate}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sluicegate}
