package spec

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	manifestKind    = "SandboxTemplate"
	manifestVersion = "extensions.agents.x-k8s.io/v1beta1"
	podField        = "spec.podTemplate.spec"

	noGracePeriod = "a template cannot set a grace period; remove it"
)

// A manifest is an Agent Sandbox SandboxTemplate, less the fields that need no translation.
type manifest struct {
	containers []manifestContainer
	identity   manifestIdentity
	deadline   *int64
	network    manifestNetwork
}

// isManifest reports whether a document is a Kubernetes object, of any kind.
func isManifest(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	return slices.ContainsFunc(newDecoder().entries("", root, 0), func(e entry) bool {
		return e.key.Value == "apiVersion" || e.key.Value == "kind"
	})
}

// readManifest translates a manifest. Each value is checked here, where its path is known.
func readManifest(root *yaml.Node) (Template, error) {
	if err := checkManifestType(root); err != nil {
		return Template{}, err
	}
	var m manifest
	d := newDecoder()
	object(m.fields())(d, "", root)
	// Translating what was only half read would add problems that are not there.
	if len(d.problems) > 0 {
		return Template{}, d.problems
	}
	patch := m.patch(d)
	if len(d.problems) > 0 {
		return Template{}, d.problems
	}
	return patch.Resolve()
}

// checkManifestType comes first, since every field of another kind would be an error too.
func checkManifestType(root *yaml.Node) error {
	d := newDecoder()
	written := map[string]string{}
	for _, e := range d.entries("", root, 0) {
		written[e.key.Value] = e.value.Value
	}
	switch kind, version := written["kind"], written["apiVersion"]; {
	case kind == "":
		d.reject("kind", "is missing; write %q", manifestKind)
	case kind != manifestKind:
		d.reject("kind", "%.80q is not a template; give a %s, with a pod's spec under %s", kind, manifestKind, podField)
	case version == "":
		d.reject("apiVersion", "is missing; write %q", manifestVersion)
	case version != manifestVersion:
		d.reject("apiVersion", "%.80q is not supported; write %q", version, manifestVersion)
	}
	return d.problems.Err()
}

func (m *manifest) fields() fields {
	return fields{
		"apiVersion": ignored,
		"kind":       ignored,
		"metadata":   ignored,
		"status":     ignored,
		"spec": object(fields{
			"podTemplate":                object(fields{"metadata": ignored, "spec": object(m.podFields())}),
			"networkPolicy":              m.network.readPolicy,
			"networkPolicyManagement":    only("a sandbox's network is always under its policy", "Managed"),
			"service":                    onlyFalse("a sandbox gets no Service"),
			"envVarsInjectionPolicy":     only("a claim cannot add variables, though a command can", "Disallowed"),
			"volumeClaimTemplatesPolicy": only("a sandbox has no volumes", "Disallowed"),
			"volumeClaimTemplates":       refused("a sandbox has no volumes; remove it, and keep files with snapshot_on_termination"),
		}),
	}
}

func (m *manifest) podFields() fields {
	const (
		noAccount  = "a sandbox has no service account"
		namespaces = "each container has namespaces of its own"
	)
	inProvider := func(argument string) reader {
		return refused("it belongs to the cluster, not the template; move it to the provider's kubernetes = { " + argument + " = ... }")
	}
	return m.network.dnsFields().and(fields{
		"containers":            listOf(&m.containers, (*manifestContainer).read),
		"activeDeadlineSeconds": checked(&m.deadline, integer, between(1, maxSeconds)),
		"securityContext":       object(m.identity.podFields()),

		"runtimeClassName": inProvider("runtime_class"),
		"nodeSelector":     inProvider("node_selector"),
		"tolerations":      inProvider("tolerations"),
		"imagePullSecrets": inProvider("image_pull_secrets"),

		"automountServiceAccountToken":  onlyFalse(noAccount),
		"serviceAccountName":            only(noAccount, "default"),
		"serviceAccount":                only(noAccount, "default"),
		"enableServiceLinks":            onlyFalse("a sandbox is not told about Services"),
		"hostNetwork":                   onlyFalse("a sandbox never shares the host's network"),
		"hostPID":                       onlyFalse(namespaces),
		"hostIPC":                       onlyFalse(namespaces),
		"shareProcessNamespace":         onlyFalse(namespaces),
		"hostUsers":                     onlyBoolean("the driver decides on user namespaces", true),
		"setHostnameAsFQDN":             onlyFalse("the driver names the host"),
		"restartPolicy":                 only("a sandbox ends when its command exits", "Never"),
		"terminationGracePeriodSeconds": refused(noGracePeriod),
		"schedulerName":                 only("a template cannot choose a scheduler", "default-scheduler"),
		"os":                            object(fields{"name": only("sandboxes run Linux", "linux")}),

		"volumes":             refused(noVolumes),
		"initContainers":      refused("nothing runs before the containers; move set-up to a sandbox_snapshot's steps or to command, and a service to containers"),
		"ephemeralContainers": refused("containers cannot be added later; move it to containers"),
		"resources":           refused("limits are for each container; move them there"),
		"hostAliases":         refused("a template cannot add to /etc/hosts; remove it, and use the addresses"),
	}).and(allRefused("the driver names the host; remove it", "hostname", "hostnameOverride", "subdomain")).
		and(allRefused("a template has no say in scheduling; remove it, and choose nodes with the provider's kubernetes = { node_selector = ... }",
			"affinity", "nodeName", "topologySpreadConstraints")).
		and(allRefused("a template has no say in scheduling; remove it",
			"priority", "priorityClassName", "preemptionPolicy", "overhead", "readinessGates", "resourceClaims",
			"schedulingGates", "schedulingGroup", "evictionResponders"))
}

func (m *manifest) patch(d *decoder) TemplatePatch {
	switch count := len(m.containers); {
	case count == 0:
		d.reject(podField+".containers", "is missing; list at least one container, with a name and an image")
		return TemplatePatch{}
	case count > 1+maxSidecars:
		d.reject(podField+".containers", "there are %d; use at most %d", count, 1+maxSidecars)
		return TemplatePatch{}
	}
	main := &m.containers[0]
	patch := main.asMain(d, m.identity)
	patch.LifetimeSeconds = m.deadline
	patch.NetworkPolicy = new(m.network.policy(d))
	patch.Ready, patch.StartupTimeoutSeconds = readiness(d, m.containers)
	patch.Sidecars = map[string]*SidecarPatch{}
	if len(m.containers) > 1 {
		m.identity.rejectUser(d, "move it to the first container's securityContext")
	}
	for _, c := range m.containers[1:] {
		name := valueOf(c.name)
		if name == MainContainer || name == valueOf(main.name) || patch.Sidecars[name] != nil || !containerPattern.MatchString(name) {
			d.reject(c.field+".name", `%.80q cannot name a sidecar; use up to 63 lower-case letters, digits and "-", and neither %q nor another container's name`, name, MainContainer)
		}
		patch.Sidecars[name] = c.asSidecar(d)
	}
	return patch
}
