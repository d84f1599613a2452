// Package fstree changes a directory tree at random, and lists everything about one.
package fstree
