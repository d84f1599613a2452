// Package dockerd starts real Docker daemons for tests, in namespaces with no route out.
package dockerd
