// Package cgroup reads a process's control groups, in version 1 and version 2.
package cgroup
