package isola

import (
	"time"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/driver"
)

// SetLease shortens the lease and not the time between renewals, which is then as if the process had died.
func SetLease(d driver.Driver, lease time.Duration) { d.(*isolaDriver).lease = lease }
