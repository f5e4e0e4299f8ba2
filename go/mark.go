// Package kubefault lets a Go test tell kubefault which calls are the controller's, and set off faults of its own.
package kubefault

import (
	"net"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/rest"
)

// The proxy knows a marked call by this end of its user agent.
const mark = " kubefault-controller"

// Enabled reports whether the test runs under kubefault exec, matrix or shrink.
func Enabled() bool {
	return os.Getenv("KUBEFAULT_CELL") != ""
}

// Mark returns a copy of config for the controller. Faults then hit only the calls that are made with that copy,
// so the test keeps the original for its own client:
//
//	manager, err := ctrl.NewManager(kubefault.Mark(config), options)
//
// Without kubefault, it is a plain copy.
func Mark(config *rest.Config) *rest.Config {
	marked := rest.CopyConfig(config)
	if !Enabled() {
		return marked
	}
	marked.Wrap(func(next http.RoundTripper) http.RoundTripper { return markingTransport{next} })
	// client-go shares connections between equal configs unless they have a dialer, and a partition cuts all of one.
	if marked.Dial == nil {
		marked.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	announce(marked)
	return marked
}

// announce makes one marked call, since the test's first may come before the controller's.
// If the server cannot be reached, the caller is about to learn that from its own calls.
func announce(marked *rest.Config) {
	server, _, err := rest.DefaultServerUrlFor(marked)
	if err != nil {
		return
	}
	client, err := rest.HTTPClientFor(marked)
	if err != nil {
		return
	}
	client.Timeout = 10 * time.Second
	request, err := http.NewRequest(http.MethodGet, server.JoinPath("version").String(), nil)
	if err != nil {
		return
	}
	request.Close = true
	if response, err := client.Do(request); err == nil {
		response.Body.Close()
	}
}

// markingTransport edits each request, since leader election replaces a config's UserAgent.
type markingTransport struct {
	next http.RoundTripper
}

func (transport markingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	agent := request.UserAgent()
	if agent == "" {
		agent = rest.DefaultKubernetesUserAgent()
	}
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", agent+mark)
	return transport.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go find the TLS settings and idle connections below.
func (transport markingTransport) WrappedRoundTripper() http.RoundTripper {
	return transport.next
}
