package layer

import (
	"archive/tar"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
)

// An Upper is an overlay's upper directory as gVisor packs it: a deletion is the character
// device 0:0, and a directory that hides the lower one has an attribute.
type Upper struct {
	lower *Tree
	root  *node
	// marksOpaque is set once the archive has shown that it keeps that attribute.
	marksOpaque bool
}

// aclRecords are in base64 there, and fail a restore in any other form.
var aclRecords = []string{xattrRecord + accessACL, xattrRecord + defaultACL}

// ReadUpper takes the entries in any order.
func ReadUpper(archive Archive, lower *Tree) (*Upper, error) {
	u := &Upper{lower: lower, root: impliedDirectory()}
	links := map[string]string{}
	add := func(name string, n *node) error {
		parent, err := u.root.makeDirs(path.Dir(name))
		if err == nil {
			parent.put(path.Base(name), n)
		}
		return err
	}
	err := archive.entries(func(index int, name string, header *tar.Header, content io.Reader) (err error) {
		if header.Typeflag == tar.TypeLink {
			links[name], err = rooted(header.Linkname)
			return err
		}
		for _, record := range aclRecords {
			if list, err := base64.RawStdEncoding.DecodeString(header.PAXRecords[record]); err == nil && len(list) > 0 {
				header.PAXRecords[record] = string(list)
			}
		}
		n, err := newNode(header, content, place{lower.archives, index})
		if err != nil {
			return err
		}
		n.opaque = header.PAXRecords[xattrRecord+TrustedOpaque] == "y"
		u.marksOpaque = u.marksOpaque || n.opaque
		return add(name, n)
	})
	if err != nil {
		return nil, err
	}
	for name, target := range links {
		n := u.root.at(target)
		if n == nil || n.isDir() {
			return nil, fmt.Errorf("%q is a hard link to %q, which is not a file", name, target)
		}
		if err := add(name, n); err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
	}
	return u, nil
}

// Witnesses is for an archive that may have lost its opaque marks, as an older gVisor's has. For each
// directory that may be opaque it gives a lower path that the overlay shows only if it is not.
func (u *Upper) Witnesses() (paths []string) {
	var visit func(dir string, upper, lower *node)
	visit = func(dir string, upper, lower *node) {
		settled := dir == "/"
		for _, name := range slices.Sorted(maps.Keys(lower.children)) {
			above, below := upper.children[name], lower.children[name]
			if above == nil && !settled {
				paths, settled = append(paths, path.Join(dir, name)), true
			} else if above.isDir() && below.isDir() {
				visit(path.Join(dir, name), above, below)
			}
		}
	}
	if !u.marksOpaque {
		visit("/", u.root, u.lower.root)
	}
	return paths
}

// Missing records that the overlay does not show one of the Witnesses.
func (u *Upper) Missing(witness string) { u.root.at(path.Dir(witness)).opaque = true }

// Merged is what the overlay shows.
func (u *Upper) Merged() *Tree {
	return &Tree{root: merge(u.root, u.lower.root), archives: u.lower.archives + 1}
}

func merge(upper, lower *node) *node {
	if !upper.isDir() {
		return upper
	}
	merged := *upper
	merged.children, merged.opaque = map[string]*node{}, false
	if upper.opaque || !lower.isDir() {
		lower = nil
	} else {
		maps.Copy(merged.children, lower.children)
	}
	for name, child := range upper.children {
		if child.isWhiteout() {
			delete(merged.children, name)
		} else {
			merged.children[name] = merge(child, lower.child(name))
		}
	}
	return &merged
}

// Sparing returns the tree with each path as it is in before, so that a Diff from before leaves
// it out. So it does the directories that were made, or only touched, to hold the path.
func (t *Tree) Sparing(before *Tree, paths ...string) *Tree {
	root := t.root.clone()
	for _, name := range paths {
		spare(root, before.root, parts(name))
	}
	return &Tree{root: root, archives: t.archives}
}

func spare(now, before *node, rest []string) {
	if !now.isDir() || len(rest) == 0 {
		return
	}
	child, old := now.children[rest[0]], before.child(rest[0])
	switch {
	case len(rest) == 1 && old == nil:
		delete(now.children, rest[0])
	case len(rest) == 1:
		now.children[rest[0]] = old.clone()
	case child.isDir() && child.at(path.Join(rest[1:]...)) != nil:
		spare(child, old, rest[1:])
		if old.isDir() {
			child.modified = old.modified
		} else if old == nil && len(child.children) == 0 {
			delete(now.children, rest[0])
		}
	}
}
