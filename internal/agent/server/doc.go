// Package server is the agent: the first process of a container, which runs
// commands and moves files for the provider.
package server
