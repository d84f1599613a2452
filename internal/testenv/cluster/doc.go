// Package cluster gives tests a namespace of a real Kubernetes cluster, and an account in it
// that has only the Role that users are told to grant.
package cluster
