package httpjson

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
)

var sameOrigin = http.NewCrossOriginProtection()

// CheckOrigin refuses a POST that a web page of another origin has sent.
func CheckOrigin(r *http.Request) error {
	// A web page can point its own DNS name at this address, and would then pass as the
	// same origin. So a browser's request must name the host by an IP address or as
	// localhost.
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notAddress := netip.ParseAddr(host)
	movable := notAddress != nil && host != "localhost"
	if origin := r.Header.Get("Origin"); sameOrigin.Check(r) != nil || origin != "" && movable {
		return fmt.Errorf("a request from a web page of another origin is refused: %q", origin)
	}
	return nil
}
