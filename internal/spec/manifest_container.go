package spec

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const noVolumes = "a sandbox has no volumes; remove it, write to workingDir or /tmp, and bring files in with a snapshot or sandbox_file"

type manifestContainer struct {
	field                   string
	name, image, workingDir *string
	command, args           *[]string
	env                     []manifestVariable
	ports                   []manifestPort
	limits, requests        LimitsPatch
	identity                manifestIdentity
	readOnlyRoot            *bool
	startup, readiness      manifestProbe
}

// A manifestPort matters only to a probe that uses its name.
type manifestPort struct {
	name   *string
	number *int64
}

func (c *manifestContainer) read(d *decoder, field string, node *yaml.Node) {
	const (
		noRestart  = "a container is never restarted; remove it"
		noTerminal = "the command starts with no input and no terminal"
	)
	c.field = field
	object(fields{
		"name":            text(&c.name),
		"image":           text(&c.image),
		"command":         textList(&c.command),
		"args":            textList(&c.args),
		"workingDir":      text(&c.workingDir),
		"env":             listOf(&c.env, (*manifestVariable).read),
		"ports":           listOf(&c.ports, (*manifestPort).read),
		"securityContext": object(c.identity.containerFields().and(fields{"readOnlyRootFilesystem": boolean(&c.readOnlyRoot)})),
		"startupProbe":    c.startup.read,
		"readinessProbe":  c.readiness.read,
		"resources": object(fields{
			"limits":   resourceList(&c.limits),
			"requests": resourceList(&c.requests),
			"claims":   refused("a sandbox gets no devices; remove it"),
		}),

		"terminationMessagePath":   ignored,
		"terminationMessagePolicy": ignored,
		"imagePullPolicy":          only("a registry's image is pulled when needed, and a local one is named as docker-archive:PATH", "IfNotPresent", "Always"),
		"stdin":                    onlyFalse(noTerminal),
		"stdinOnce":                onlyFalse(noTerminal),
		"tty":                      onlyFalse(noTerminal),
		"restartPolicy":            only("a container is never restarted", "Never"),

		"envFrom":            refused(noClusterValues),
		"volumeMounts":       refused(noVolumes),
		"volumeDevices":      refused(noVolumes),
		"livenessProbe":      refused(noRestart),
		"restartPolicyRules": refused(noRestart),
		"resizePolicy":       refused("limits are fixed at the start; remove it"),
		"lifecycle":          refused("there are no hooks; do that work in command, or in a sandbox_command"),
	})(d, field, node)
}

func (p *manifestPort) read(d *decoder, field string, node *yaml.Node) {
	object(fields{
		"name":          text(&p.name),
		"containerPort": integer(&p.number),
		"protocol":      ignored,
	}.and(allRefused("nothing on the host can connect into a sandbox; remove it", "hostPort", "hostIP")))(d, field, node)
}

// asMain translates the first container, which takes its user from pod unless it has its own.
func (c *manifestContainer) asMain(d *decoder, pod manifestIdentity) TemplatePatch {
	common := c.common(d)
	patch := TemplatePatch{
		Image: common.Image, Command: common.Command, Env: common.Env, LimitsPatch: common.LimitsPatch,
		User: c.identity.over(pod).resolve(d), ReadOnlyRoot: c.readOnlyRoot,
	}
	if c.command == nil && len(valueOf(c.args)) == 0 {
		d.reject(c.field+".command", "is missing, and the first container does not run its image's entrypoint; write the entrypoint here, or write command: [] for a sandbox that idles")
	}
	if dir := valueOf(c.workingDir); dir != "" {
		patch.WorkingDir = &dir
		d.check(c.field+".workingDir", CheckWritablePath(dir))
		if isTrue(c.readOnlyRoot) && Within("/", dir) {
			d.reject(c.field+".workingDir", `is always writable, so "/" would undo readOnlyRootFilesystem; choose a directory such as %q`, DefaultWorkingDir)
		}
	}
	return patch
}

func (c *manifestContainer) asSidecar(d *decoder) *SidecarPatch {
	if valueOf(c.workingDir) != "" {
		d.reject(c.field+".workingDir", "cannot be honoured: a sidecar starts in its image's directory; remove it, and change directory in command")
	}
	if isTrue(c.readOnlyRoot) {
		d.reject(c.field+".securityContext.readOnlyRootFilesystem", "cannot be honoured: a sidecar's root is always writable; remove it")
	}
	c.identity.rejectUser(d, "remove it, and set USER in the image")
	c.identity.rejectDrop(d, "remove it")
	return new(c.common(d))
}

// common translates what the main container and sidecars both have.
func (c *manifestContainer) common(d *decoder) SidecarPatch {
	if valueOf(c.image) == "" {
		d.reject(c.field+".image", "is missing; every container needs an image")
	}
	c.checkResources(d)
	var x expander
	patch := SidecarPatch{Image: c.image, Env: x.define(d, c.env), LimitsPatch: c.limits}
	command := x.expandAll(d, c.field+".command", valueOf(c.command))
	args := x.expandAll(d, c.field+".args", valueOf(c.args))
	if len(command) == 0 && len(args) > 0 {
		d.reject(c.field+".args", "cannot be honoured without command: a template cannot refer to its image's entrypoint; write the entrypoint as command, or rename args to command if the image has none")
	}
	d.check(c.field+".command", checkOptionalArgv(command[:min(1, len(command))]))
	patch.Command = new(slices.Concat(command, args))
	return patch
}
