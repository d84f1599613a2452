# The files of a release, named as the Terraform Registry requires. See `make dist` and `make release`.
version: 2
project_name: terraform-provider-sandbox
dist: bin/goreleaser

builds:
  - binary: "{{ .ProjectName }}_v{{ .Version }}"
    # `make dist TARGETS=...` replaces this line.
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    env: [CGO_ENABLED=0]
    tags: ["{{ .Env.BUILD_TAGS }}"]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.linkedVersion={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [zip]
    name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files:
      - src: LICENSE
        info: { mode: 0644, mtime: "{{ .CommitDate }}" }

checksum:
  name_template: "{{ .ProjectName }}_{{ .Version }}_SHA256SUMS"
  extra_files: &manifest
    - glob: terraform-registry-manifest.json
      name_template: "{{ .ProjectName }}_{{ .Version }}_manifest.json"

# The registry wants a detached signature that is binary, not armoured.
signs:
  - artifacts: checksum
    args: [--batch, --local-user, "{{ .Env.GPG_FINGERPRINT }}", --output, "${signature}", --detach-sign, "${artifact}"]

release:
  extra_files: *manifest
  prerelease: auto

snapshot:
  version_template: "{{ .Env.VERSION }}"
