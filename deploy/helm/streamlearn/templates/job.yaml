{{- if .Values.reshard -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- $metadata := include "streamlearn.metadata" (list . dict) | fromYaml }}
  {{- /* A Job can't be changed, so each revision has its own. */}}
  {{- set $metadata "name" (printf "%s-reshard-%d" ($metadata.name | trunc 48 | trimSuffix "-") .Release.Revision) | toYaml | nindent 2 }}
spec:
  # It fails until the workers have stopped.
  backoffLimit: 6
  template:
    metadata:
      # Without the selector's labels, so that nothing takes it for a worker.
      labels:
        {{- merge (dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/name" "reshard") .Values.podLabels .Values.commonLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- include "streamlearn.pod" (list . "reshard") | nindent 6 }}
{{- end }}
