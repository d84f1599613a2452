package layer

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// An Archive hands a tar to use. It must give the same one each time.
type Archive func(use func(io.Reader) error) error

// A Tree is a filesystem without the content of its files, which stays in the archives that it was
// read from. Those are known by number: the layers from 0, and then an upper directory.
// A Tree is never changed once made.
type Tree struct {
	root     *node
	archives int
}

// A node is an inode, so hard links share one. Only a directory's is ever changed.
type node struct {
	kind         byte
	mode         int64
	uid, gid     int
	modified     time.Time
	size         int64
	target       string
	major, minor int64
	// xattrs are PAX records.
	xattrs map[string]string
	sum    [sha256.Size]byte
	from   place

	children map[string]*node
	opaque   bool
}

// A place is an entry of an archive.
type place struct{ archive, entry int }

// impliedDirectory is what an archive makes by naming something inside it.
func impliedDirectory() *node {
	return &node{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0), children: map[string]*node{}}
}

func (n *node) isDir() bool { return n != nil && n.kind == tar.TypeDir }

func (n *node) isWhiteout() bool { return n.kind == tar.TypeChar && n.major == 0 && n.minor == 0 }

// child is nil when n is no directory, or nil itself.
func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	return n.children[name]
}

func (n *node) clone() *node {
	if !n.isDir() {
		return n
	}
	copied := *n
	copied.children = maps.Clone(n.children)
	for name, child := range n.children {
		copied.children[name] = child.clone()
	}
	return &copied
}

// at follows no link.
func (n *node) at(name string) *node {
	for _, part := range parts(name) {
		n = n.child(part)
	}
	return n
}

func parts(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// put keeps what is in a directory that only gets new attributes.
func (n *node) put(name string, child *node) {
	if old := n.children[name]; old.isDir() && child.isDir() {
		child.children = old.children
	}
	n.children[name] = child
}

func newNode(header *tar.Header, content io.Reader, from place) (*node, error) {
	n := &node{kind: header.Typeflag, mode: header.Mode & 0o7777, uid: header.Uid, gid: header.Gid, modified: header.ModTime, from: from}
	for record, value := range header.PAXRecords {
		name, ok := strings.CutPrefix(record, xattrRecord)
		removes := (name == defaultACL || name == accessACL) && value == emptyACL
		if ok && portableXattr(name) && !removes {
			if n.xattrs == nil {
				n.xattrs = map[string]string{}
			}
			n.xattrs[record] = value
		}
	}
	switch n.kind {
	case tar.TypeDir:
		n.children = map[string]*node{}
	case tar.TypeReg, tar.TypeGNUSparse:
		n.kind, n.size = tar.TypeReg, header.Size
		hash := sha256.New()
		if _, err := io.Copy(hash, content); err != nil {
			return nil, fmt.Errorf("reading the archive: %w", err)
		}
		hash.Sum(n.sum[:0])
	case tar.TypeSymlink:
		n.target, n.mode, n.xattrs = header.Linkname, 0o777, nil
	case tar.TypeChar, tar.TypeBlock:
		n.major, n.minor = header.Devmajor, header.Devminor
	case tar.TypeFifo:
	default:
		return nil, fmt.Errorf("its type %q is not one that images may hold", header.Typeflag)
	}
	return n, nil
}

// entries visits an archive's entries but its root, with their numbers and clean absolute names.
func (a Archive) entries(visit func(index int, name string, header *tar.Header, content io.Reader) error) error {
	const maxNameBytes = 4096
	return a(func(r io.Reader) error {
		var spent budget
		for archive, index := tar.NewReader(r), 0; ; index++ {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("reading the archive: %w", err)
			}
			if len(header.Name) > maxNameBytes {
				return fmt.Errorf("the path %.100q… is over %d bytes", header.Name, maxNameBytes)
			}
			name, err := rooted(header.Name)
			if err = errors.Join(err, spent.spend(header.Size)); err == nil && name != "/" && header.Typeflag != tar.TypeXGlobalHeader {
				err = visit(index, name, header, archive)
			}
			if err != nil {
				return fmt.Errorf("%q: %w", header.Name, err)
			}
		}
	})
}

// EmptyTree has only a root.
func EmptyTree() *Tree { return &Tree{root: impliedDirectory()} }

// Resolve says where a path leads once its links are followed. What is missing is taken for a directory.
func (t *Tree) Resolve(name string) (string, error) {
	const maxLinks = 255
	resolved := "/"
	for rest, links := parts(name), 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		n := t.root.at(next)
		if n == nil || n.kind != tar.TypeSymlink {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%q leads through too many links", name)
		}
		if rest = append(parts(n.target), rest...); path.IsAbs(n.target) {
			resolved = "/"
		}
	}
	return resolved, nil
}

// SHA256 is that of the regular file at a path, or else empty.
func (t *Tree) SHA256(name string) string {
	resolved, err := t.Resolve(name)
	if n := t.root.at(resolved); err == nil && n != nil && n.kind == tar.TypeReg {
		return fmt.Sprintf("%x", n.sum)
	}
	return ""
}

// makeDirs returns the directory at a path that has no link in it.
func (n *node) makeDirs(dir string) (*node, error) {
	for _, part := range parts(dir) {
		if n.children[part] == nil {
			n.children[part] = impliedDirectory()
		}
		if n = n.children[part]; !n.isDir() {
			return nil, fmt.Errorf("%q is not a directory", part)
		}
	}
	return n, nil
}

// WithLayers returns the tree as Apply would leave it after each layer.
func (t *Tree) WithLayers(layers ...Archive) (*Tree, error) {
	next := &Tree{root: t.root.clone(), archives: t.archives}
	for _, layer := range layers {
		written := map[string]bool{}
		err := layer.entries(func(index int, name string, header *tar.Header, content io.Reader) error {
			if len(written) > maxLayerEntries { // with the directories that names imply
				return errTooLarge
			}
			return next.play(name, header, content, place{next.archives, index}, written)
		})
		if err != nil {
			return nil, err
		}
		next.archives++
	}
	return next, nil
}

// play adds to written the paths of its layer, which that layer's own deletions spare.
func (t *Tree) play(name string, header *tar.Header, content io.Reader, from place, written map[string]bool) error {
	dir, base := path.Split(name)
	if strings.Contains(dir, "/"+whiteoutPrefix) {
		return nil
	}
	dir, err := t.Resolve(dir)
	if err != nil {
		return err
	}
	parent, err := t.root.makeDirs(dir)
	if err != nil {
		return err
	}
	for above := dir; !written[above]; above = path.Dir(above) {
		written[above] = true
	}
	if deleted, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		names := []string{deleted}
		if base == opaqueMarker {
			names = slices.Collect(maps.Keys(parent.children))
		}
		for _, child := range names {
			parent.removeLower(dir, child, written)
		}
		return nil
	}
	written[path.Join(dir, base)] = true
	var n *node
	if header.Typeflag == tar.TypeLink {
		n, err = t.linked(header.Linkname)
	} else {
		n, err = newNode(header, content, from)
	}
	if err == nil && !n.isWhiteout() { // to an overlay that device would be a deletion
		parent.put(base, n)
	}
	return err
}

func (n *node) removeLower(dir, name string, written map[string]bool) {
	child, at := n.children[name], path.Join(dir, name)
	if !written[at] {
		delete(n.children, name)
	} else if child.isDir() {
		for inner := range child.children {
			child.removeLower(at, inner, written)
		}
	}
}

func (t *Tree) linked(target string) (*node, error) {
	name, err := rooted(target)
	if err != nil {
		return nil, err
	}
	dir, err := t.Resolve(path.Dir(name))
	if n := t.root.at(dir).child(path.Base(name)); err == nil && n != nil && !n.isDir() {
		return n, nil
	}
	return nil, fmt.Errorf("it is a hard link to %q, which is not a file", target)
}
