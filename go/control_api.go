package kubefault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

const maxAnswerBytes = 4 << 20

// controlAPI is the address of one proxy's control API.
type controlAPI struct {
	network, address string
}

func controlAPIFor(config *rest.Config) (controlAPI, error) {
	if address := os.Getenv("KUBEFAULT_ADMIN"); address != "" && Enabled() {
		return controlAPI{"tcp", address}, nil
	}
	folder := os.Getenv("KUBEFAULT_ADMIN_DIR")
	if folder == "" {
		return controlAPI{}, errors.New("this test injects faults; run it with kubefault exec --envtest -- go test")
	}
	// Under --envtest each control plane has a socket, which is named after its apiserver's port.
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return controlAPI{}, err
	}
	socket := filepath.Join(folder, server.Port())
	if found, err := os.Stat(socket); err != nil || found.IsDir() {
		return controlAPI{}, fmt.Errorf("%s is no control plane that envtest has running", server.Host)
	}
	return controlAPI{"unix", socket}, nil
}

// send makes a request about a plan, and decodes the answer into result unless that is nil.
func (api controlAPI) send(method, plan, body string, result any) error {
	request, err := http.NewRequest(method, "http://localhost/v1/plans/"+plan, strings.NewReader(body))
	if err != nil {
		return err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, api.network, api.address)
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 30 * time.Second}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode >= http.StatusBadRequest {
		var refusal struct {
			Message string `json:"message"`
		}
		if err := answer.Decode(&refusal); err != nil {
			return fmt.Errorf("the control API answered %s", response.Status)
		}
		return errors.New(refusal.Message)
	}
	if result == nil {
		return nil
	}
	return answer.Decode(result)
}
