package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

const accountFolder = "/var/run/secrets/kubernetes.io/serviceaccount/"

var errExists = errors.New("it exists already")

// client talks to the API server as the Pod's service account.
type client struct {
	root string
	http *http.Client
}

func inClusterClient() (*client, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("not in a cluster: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
	}
	bundle, err := os.ReadFile(accountFolder + "ca.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	return &client{
		root: "https://" + net.JoinHostPort(host, port),
		http: &http.Client{Transport: transport, Timeout: 30 * time.Second},
	}, nil
}

// call sends body, if any, and decodes the answer into result, if any.
func (c *client) call(ctx context.Context, method, path string, body, result any) error {
	// The kubelet rotates the token, so it is read each time.
	token, err := os.ReadFile(accountFolder + "token")
	if err != nil {
		return err
	}
	var payload bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&payload).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.root+path, &payload)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(bytes.TrimSpace(token)))
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusConflict:
		return errExists
	case response.StatusCode >= 300:
		said, _ := io.ReadAll(io.LimitReader(response.Body, 500))
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, said)
	case result != nil:
		return json.NewDecoder(response.Body).Decode(result)
	}
	return nil
}
