package image

// baseAnnotation lets a driver that can only pull from a registry start a snapshot kept elsewhere.
const baseAnnotation = "io.sandbox-iac.base"

// IsPullable reports whether the reference names fixed content in a registry.
func (r Reference) IsPullable() bool { return r.InRegistry() && r.IsPinned() }

// From returns the image as a copy of origin, which becomes its Base unless it has one.
func (i *Image) From(origin Reference) *Image {
	copied := *i
	if !i.Base.IsPullable() && origin.IsPullable() {
		copied.Base = origin
	}
	return &copied
}

func (i *Image) annotations() map[string]string {
	if !i.Base.IsPullable() {
		return nil
	}
	return map[string]string{baseAnnotation: i.Base.String()}
}

func annotatedBase(annotations map[string]string) Reference {
	if base, err := ParseReference(annotations[baseAnnotation]); err == nil && base.IsPullable() {
		return base
	}
	return Reference{}
}
