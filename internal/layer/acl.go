package layer

import (
	"archive/tar"
	"path"
)

// emptyACL is a version number and no entries. Setting it removes a file's ACL.
const emptyACL = "\x02\x00\x00\x00"

// inheritance is the directories of a layer that have a default ACL.
type inheritance map[string]bool

// undo says outright that an entry has no ACL, where it would inherit one: containerd and
// Docker give a directory its default ACL before they fill it.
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
		addXattr(header, accessACL, emptyACL)
	}
	if !hasDefault && header.Typeflag == tar.TypeDir {
		addXattr(header, defaultACL, emptyACL)
	}
}

func addXattr(header *tar.Header, name, value string) {
	if header.PAXRecords == nil {
		header.PAXRecords = map[string]string{}
	}
	header.PAXRecords[xattrRecord+name] = value
}
