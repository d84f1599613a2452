package image

// baseAnnotation lets a driver that can only pull from a registry start a snapshot kept elsewhere.
const baseAnnotation = "io.sandbox-iac.base"

// IsPullable reports whether the reference names fixed content in a registry.
func (r Reference) IsPullable() bool { return r.InRegistry() && r.IsPinned() }

// From returns a copy of an image as if it had been loaded from the original.
func (i *Image) From(original Reference) *Image {
	copied := *i
	copied.Origin = original
	return &copied
}

// baseOfDerived is the Base of what is built on the image.
func (i *Image) baseOfDerived() Reference {
	if !i.Base.IsPullable() && i.Origin.IsPullable() {
		return i.Origin
	}
	return i.Base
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
