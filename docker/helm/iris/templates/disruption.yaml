{{- /* Draining a node never evicts a DaemonSet's pods. */}}
{{- if eq .Values.mode "standalone" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "iris.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "iris.selector" . | nindent 6 }}
{{- end }}
