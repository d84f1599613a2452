package git

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Credentials prove each side of a connection to the other. All are optional.
type Credentials struct {
	// Token is sent as basic authentication, over HTTPS or to loopback. It may be "user:token".
	Token string
	// SSHKey is a private key in PEM form. Without one, the SSH agent is asked.
	SSHKey string
	// KnownHosts has known_hosts lines, which are trusted besides the files that
	// SSH_KNOWN_HOSTS lists, or else the user's and the system's.
	KnownHosts string
}

func (c Credentials) basicAuth(a address) (user, password string) {
	token := strings.TrimSpace(c.Token) // one read from a file ends in a line break
	if user, password, found := strings.Cut(token, ":"); found {
		return user, password
	}
	conventional := "x-access-token"
	switch host := strings.ToLower(a.host); {
	case strings.Contains(host, "bitbucket"):
		conventional = "x-token-auth"
	case strings.Contains(host, "gitlab"):
		conventional = "oauth2"
	}
	return cmp.Or(a.user, conventional), token
}

// explain makes an error fit to show: a server may repeat the token in what it says.
func (c Credentials) explain(ctx context.Context, checkout Checkout, a address, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	text := fmt.Sprintf("fetching %s: %s", checkout.URL, err)
	if user, password := c.basicAuth(a); c.Token != "" {
		secrets := []string{base64.StdEncoding.EncodeToString([]byte(user + ":" + password)), password, url.QueryEscape(password)}
		if password == "" || password == "x-oauth-basic" || tokenLike.MatchString(user) {
			secrets = append(secrets, user)
		}
		for _, secret := range secrets {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, "***")
			}
		}
	}
	const most = 4 << 10
	return errors.New(strings.ToValidUTF8(text[:min(len(text), most)], "\ufffd"))
}
