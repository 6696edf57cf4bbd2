{{- define "streamlearn.serve.fullname" -}}
{{- include "streamlearn.fullname" . | trunc 57 | trimSuffix "-" }}-serve
{{- end }}

{{/* The name differs from the workers', whose selectors would otherwise match these pods too. */}}
{{- define "streamlearn.serve.selectorLabels" -}}
app.kubernetes.io/name: {{ printf "%s-serve" (include "streamlearn.name" . | trunc 57 | trimSuffix "-") | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ extraLabels). */}}
{{- define "streamlearn.serve.labels" -}}
{{- $selector := include "streamlearn.serve.selectorLabels" (first .) | fromYaml }}
{{- merge $selector (include "streamlearn.labels" . | fromYaml) | toYaml }}
{{- end }}

{{/* Takes (list $ extraLabels). */}}
{{- define "streamlearn.serve.metadata" -}}
name: {{ include "streamlearn.serve.fullname" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "streamlearn.serve.labels" . | nindent 2 }}
{{- end }}

{{- define "streamlearn.serve.port" -}}
{{- $given := (.Values.config.serve).port }}
{{- $port := ternary 8080 (int (float64 $given)) (kindIs "invalid" $given) }}
{{- if or (lt $port 1) (gt $port 65535) }}
  {{- fail "config.serve.port must be a number from 1 to 65535, so that the Service and the probes can find it." }}
{{- end }}
{{- $port }}
{{- end }}
