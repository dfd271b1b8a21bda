{{/* Kubernetes appends 11 characters to it for a label of at most 63, and a Service's name may have no dot. */}}
{{- define "chancery.name" -}}
{{- $name := ternary .Release.Name (printf "%s-chancery" .Release.Name) (contains "chancery" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $name) -}}
{{- fail (printf "%s cannot name the pods: choose a release name of at most 43 letters, digits and dashes that starts with a letter" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "chancery.selector" -}}
app.kubernetes.io/name: chancery
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "chancery.labels" -}}
{{ include "chancery.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "chancery.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}
