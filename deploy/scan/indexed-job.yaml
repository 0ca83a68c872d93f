# Audits a registry in eight shards. Set the image, the registry and a storage class that allows ReadWriteMany. Then:
#   kubectl apply -f indexed-job.yaml
#   kubectl wait --for=condition=complete --timeout=24h job/imglint-scan
#   kubectl apply -f merge-job.yaml && kubectl logs --follow job/imglint-merge
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: imglint-scan
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: imglint-scan
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimit: 16
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scan
          image: registry.example/tools/imglint:0.1.0
          env:
            - {name: REGISTRY, value: registry.example}
            - {name: SHARDS, value: "8"}
            - {name: SHARED, value: /shared}
            - {name: DOCKER_CONFIG, value: /login}
          command: [sh, -c]
          args:
            # Findings and unreadable images are in the report. Only a shard that wrote none is tried again.
            - |
              report=$SHARED/shards/$JOB_COMPLETION_INDEX-of-$SHARDS.json
              rm -f "$report"
              imglint scan --catalog "$REGISTRY" --shard "$JOB_COMPLETION_INDEX/$SHARDS" \
                --cache-dir "$SHARED/cache" --format "json=$report"
              test -s "$report"
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: login, mountPath: /login, readOnly: true}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: imglint-scan}
        # A pull secret. With workload identity none is needed.
        - name: login
          secret:
            secretName: imglint-scan
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]
