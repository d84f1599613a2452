// Package usage measures disk space, for where there are no quotas.
package usage
