{{- $exclusiveClaim := and .Values.persistence.enabled (not (has "ReadWriteMany" .Values.persistence.accessModes)) }}
{{- if and $exclusiveClaim (gt (int (ternary (include "streamlearn.maxReplicas" .) .Values.replicaCount .Values.keda.enabled)) 1) }}
  {{- fail "Several replicas can share a claim only if persistence.accessModes has ReadWriteMany. Or turn persistence off: the state is in Kafka either way." }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "streamlearn.metadata" (list . dict) | nindent 2 }}
spec:
  {{- if .Values.reshard }}
  replicas: 0
  {{- else if not .Values.keda.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    {{- if $exclusiveClaim }}
    # The old pod must let go of the claim before the new one can have it.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # An old pod works on until its successor is ready.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "streamlearn.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "streamlearn.labels" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ include "streamlearn.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "streamlearn.pod" (list . "run") | nindent 6 }}
