{{- if and .Values.keda.enabled (not .Values.reshard) -}}
{{- $metadata := dict
  "bootstrapServers" (get .Values.config.kafka "bootstrap.servers")
  "consumerGroup" (include "streamlearn.model" .)
  "topic" (include "streamlearn.eventsTopic" .)
  "lagThreshold" (int64 .Values.keda.lagThreshold | toString)
  "offsetResetPolicy" "earliest" }}
{{- $metadata = mergeOverwrite $metadata .Values.keda.metadata }}
{{- if contains "${" $metadata.bootstrapServers }}
  {{- fail "KEDA cannot expand ${...} in bootstrap.servers. Give it the address in keda.metadata.bootstrapServers." }}
{{- end }}
{{- if gt (int .Values.keda.minReplicaCount) (int .Values.keda.maxReplicaCount) }}
  {{- fail "keda.minReplicaCount is above keda.maxReplicaCount." }}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "streamlearn.metadata" (list . dict) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "streamlearn.fullname" . }}
  minReplicaCount: {{ .Values.keda.minReplicaCount }}
  maxReplicaCount: {{ include "streamlearn.maxReplicas" . }}
  triggers:
    - type: kafka
      metadata:
        {{- toYaml $metadata | nindent 8 }}
      {{- with .Values.keda.triggerAuthentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
