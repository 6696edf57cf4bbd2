{{- if .Values.prometheusRule.enabled -}}
{{- /* The file's rules watch every model. A release watches its own, so two releases don't alert twice. */ -}}
{{- $own := printf "model=%q, namespace=%q" (include "streamlearn.model" .) .Release.Namespace }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
  {{- $names = append $names .alert }}
  {{- if not (has .alert $.Values.prometheusRule.disabled) }}
    {{- if $.Values.prometheusRule.runbookUrl }}
      {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $.Values.prometheusRule.runbookUrl (lower .alert)) }}
    {{- end }}
    {{- $rules = append $rules (set . "expr" (replace "model!=\"\"" $own .expr)) }}
  {{- end }}
{{- end }}
{{- range .Values.prometheusRule.disabled }}
  {{- if not (has . $names) }}
    {{- fail (printf "prometheusRule.disabled has %s, but the alerts are %s." . (join ", " $names)) }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "streamlearn.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- set $group "rules" $rules | list | toYaml | nindent 4 }}
{{- end }}
