{{/* The spec of a pod that runs a command on the release's configuration. Takes (list $ command). */}}
{{- define "streamlearn.pod" -}}
{{- $root := first . }}
{{- $command := last . }}
{{- $isWorker := eq $command "run" }}
{{- $isServe := eq $command "serve" }}
{{- /* Where the probes and the resources are. */}}
{{- $own := ternary $root.Values.serve $root.Values $isServe }}
{{- $name := include "streamlearn.fullname" $root }}
{{- with $root -}}
serviceAccountName: {{ include "streamlearn.serviceAccountName" . }}
automountServiceAccountToken: false
# Otherwise a Service named kafka sets KAFKA_PORT and the like, which the configuration may expand.
enableServiceLinks: false
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- with get $root.Values $key }}
{{- dict $key . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
containers:
  - name: {{ ternary "worker" $command $isWorker }}
    image: {{ include "streamlearn.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    args: [{{ $command }}, --config, /etc/streamlearn/config.yaml]
    env:
      - {name: NUMBA_CACHE_DIR, value: /var/cache/streamlearn}
      {{- with .Values.extraEnv }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- with $own.existingSecret | default .Values.existingSecret }}
    envFrom:
      - secretRef: {name: {{ quote . }}}
    {{- end }}
    {{- if $isWorker }}
    ports:
      - {name: metrics, containerPort: {{ .Values.config.metrics.port }}}
    {{- else if $isServe }}
    ports:
      - {name: http, containerPort: {{ include "streamlearn.serve.port" . }}}
    lifecycle:
      # Requests still come until every node has dropped the endpoint. The `sleep` action needs Kubernetes 1.30.
      preStop:
        exec: {command: [sleep, "5"]}
    {{- end }}
    # A worker that refuses to start says why in `kubectl describe pod`.
    terminationMessagePolicy: FallbackToLogsOnError
    {{- range $key := concat (ternary (list "startupProbe" "livenessProbe" "readinessProbe") list (or $isWorker $isServe)) (list "resources" "securityContext") }}
    {{- with get (ternary $root.Values $own (eq $key "securityContext")) $key }}
    {{- dict $key . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
    volumeMounts:
      - {name: config, mountPath: /etc/streamlearn, readOnly: true}
      - {name: checkpoints, mountPath: /var/lib/streamlearn}
      - {name: compiled, mountPath: /var/cache/streamlearn}
      {{- if .Values.mountedSecret }}
      - {name: secrets, mountPath: /etc/streamlearn-secrets, readOnly: true}
      {{- end }}
      {{- with .Values.extraVolumeMounts }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
volumes:
  - name: config
    configMap: {name: {{ $name }}}
  - name: checkpoints
    {{- if and $isWorker .Values.persistence.enabled }}
    persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
    {{- else }}
    emptyDir: {}
    {{- end }}
  - name: compiled
    emptyDir: {}
  {{- with .Values.mountedSecret }}
  - name: secrets
    secret: {secretName: {{ quote . }}}
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
