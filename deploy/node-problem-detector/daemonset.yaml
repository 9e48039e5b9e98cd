# A second node-problem-detector, on the GPU nodes only. The stock DaemonSet cannot run the check:
# it has no driver, and its 80 MiB are too little for a CUDA context.
# Set the image (see Dockerfile) and EXPECT_GPUS. Use one DaemonSet for each size of node.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-streamdiag
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-streamdiag
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-problem-detector
subjects:
  - kind: ServiceAccount
    name: gpu-streamdiag
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpu-streamdiag
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: gpu-streamdiag
  template:
    metadata:
      labels:
        app: gpu-streamdiag
    spec:
      serviceAccountName: gpu-streamdiag
      # The GPU Operator sets this label, and provides this runtime class.
      nodeSelector:
        nvidia.com/gpu.present: "true"
      runtimeClassName: nvidia
      tolerations:
        - effect: NoSchedule
          operator: Exists
      containers:
        - name: node-problem-detector
          image: IMAGE
          command:
            - /node-problem-detector
            - --logtostderr
            - --config.custom-plugin-monitor=/gpu-streamdiag/monitor.json
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: EXPECT_GPUS
              value: "1"
            # These mount the driver and every GPU. A request for nvidia.com/gpu would take the
            # GPUs away from the jobs.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
          # The runtime may be set to honour NVIDIA_VISIBLE_DEVICES only in such a container.
          securityContext:
            privileged: true
          # Each GPU gets a process with a context. There is no CPU limit, since being throttled
          # would show as stalls.
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
            limits:
              memory: 4Gi
