# Merges what indexed-job.yaml wrote. Its log is the fleet summary, and it fails if an image does.
apiVersion: batch/v1
kind: Job
metadata:
  name: imglint-merge
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: merge
          image: registry.example/tools/imglint:0.1.0
          env:
            - {name: SHARDS, value: "8"}
            - {name: SHARED, value: /shared}
          command: [sh, -c]
          args:
            - |
              imglint merge "$SHARED"/shards/*-of-"$SHARDS".json \
                --format "json=$SHARED/fleet.json" --format "html=$SHARED/fleet.html"
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: imglint-scan}
