package layer

import (
	"archive/tar"
	"encoding/binary"
	"path"
)

// The kernel's form of an access control list is a version, and then each entry's tag, permissions and ID.
const (
	emptyACL = "\x02\x00\x00\x00"

	aclOwner, aclGroup, aclOthers = 0x01, 0x04, 0x20
	aclNoID                       = 1<<32 - 1
)

// inheritance is the directories of a layer that have a default ACL.
type inheritance map[string]bool

// undo says outright that an entry has no ACL, where it would inherit one: containerd and
// Docker give a directory its default ACL before they fill it. Setting these lists removes any.
func (i inheritance) undo(header *tar.Header) {
	name := path.Clean(header.Name)
	_, hasAccess := header.PAXRecords[xattrRecord+accessACL]
	_, hasDefault := header.PAXRecords[xattrRecord+defaultACL]
	if hasDefault {
		i[name] = true
	}
	if !i[path.Dir(name)] || header.Typeflag == tar.TypeSymlink {
		return
	}
	if !hasAccess {
		addXattr(header, accessACL, aclOfMode(header.Mode))
	}
	if !hasDefault && header.Typeflag == tar.TypeDir {
		addXattr(header, defaultACL, emptyACL)
	}
}

func aclOfMode(mode int64) string {
	list := []byte(emptyACL)
	for i, tag := range []uint16{aclOwner, aclGroup, aclOthers} {
		list = binary.LittleEndian.AppendUint16(list, tag)
		list = binary.LittleEndian.AppendUint16(list, uint16(mode>>(6-3*i)&0o7))
		list = binary.LittleEndian.AppendUint32(list, aclNoID)
	}
	return string(list)
}

func addXattr(header *tar.Header, name, value string) {
	if header.PAXRecords == nil {
		header.PAXRecords = map[string]string{}
	}
	header.PAXRecords[xattrRecord+name] = value
}
