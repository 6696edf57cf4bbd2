{{- define "streamlearn.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "streamlearn.fullname" -}}
{{- $name := include "streamlearn.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "streamlearn.selectorLabels" -}}
app.kubernetes.io/name: {{ include "streamlearn.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ extraLabels). The selector's labels cannot be overridden. */}}
{{- define "streamlearn.labels" -}}
{{- $root := first . }}
{{- $chart := dict
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_")
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $selector := include "streamlearn.selectorLabels" $root | fromYaml }}
{{- merge $selector (last .) $root.Values.commonLabels $chart | toYaml }}
{{- end }}

{{/* An object's name, namespace and labels. Takes (list $ extraLabels). */}}
{{- define "streamlearn.metadata" -}}
name: {{ include "streamlearn.fullname" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "streamlearn.labels" . | nindent 2 }}
{{- end }}

{{- define "streamlearn.model" -}}
{{- .Values.config.name | default .Release.Name }}
{{- end }}

{{- define "streamlearn.eventsTopic" -}}
{{- dig "topics" "events" (printf "%s.events" (include "streamlearn.model" .)) .Values.config }}
{{- end }}

{{/* A worker beyond the number of shards has no work. Only `minReplicaCount` asks for such standbys. */}}
{{- define "streamlearn.maxReplicas" -}}
{{- $keda := .Values.keda }}
{{- min $keda.maxReplicaCount (max $keda.minReplicaCount (.Values.config.model.shards | default $keda.maxReplicaCount)) }}
{{- end }}

{{/* A secret must end in a reference, as in `user:${PASSWORD}`. So must a login inside a URL. */}}
{{- define "streamlearn.refuseSecrets" -}}
{{- range $section := list "kafka" "schema_registry" }}
  {{- range $key, $value := get $.Values.config $section | default dict }}
    {{- $secret := regexMatch "(password|passphrase|secret|token|key\\.pem|user\\.info)$" $key }}
    {{- $reference := regexMatch "\\$\\{[^}]+\\}$" (toString $value) }}
    {{- $login := regexMatch "://[^/@]*:[^/@]*[^/@}]@" (toString $value) }}
    {{- if or (and $secret (not $reference)) $login }}
      {{- fail (printf "config.%s has a secret in %s, which would end up in a ConfigMap. Put it in a Secret, name that in existingSecret, and write ${ITS_KEY} here." $section $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "streamlearn.config" -}}
{{- include "streamlearn.refuseSecrets" . }}
{{- $own := dict "name" (include "streamlearn.model" .) "checkpoint" (dict "dir" "/var/lib/streamlearn/checkpoints") }}
{{- mergeOverwrite (deepCopy .Values.config) $own | toYaml }}
{{- end }}

{{- define "streamlearn.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "streamlearn.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (ternary (include "streamlearn.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}
