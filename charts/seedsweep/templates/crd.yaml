{{- /* Not under crds/, which Helm never upgrades. */ -}}
{{ .Files.Get "files/crd.yaml" }}
