// Command manager is a small Kubernetes controller: it gives every RayCluster its head and worker Pods,
// a Service and a token. It has no RayJob, no RayService and no autoscaler.
//
// It stands in for KubeRay's operator wherever an image is needed to build and test, and serves the
// same ports: /metrics on 8080, and /healthz and /readyz on 8082.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/VictoriaMetrics/metrics"
)

func serve(address string, routes map[string]http.HandlerFunc) {
	mux := http.NewServeMux()
	for path, handler := range routes {
		mux.Handle(path, handler)
	}
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func main() {
	metricsAddress := flag.String("metrics-addr", ":8080", "where to serve /metrics")
	probeAddress := flag.String("health-probe-bind-address", ":8082", "where to serve /healthz and /readyz")
	resync := flag.Duration("resync", 2*time.Second, "how often to look at every RayCluster")
	flag.Parse()

	client, err := inClusterClient()
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("starting on %s/%s", runtime.GOOS, runtime.GOARCH)

	var ready atomic.Bool
	go serve(*metricsAddress, map[string]http.HandlerFunc{
		"/metrics": func(w http.ResponseWriter, _ *http.Request) { metrics.WritePrometheus(w, true) },
	})
	go serve(*probeAddress, map[string]http.HandlerFunc{
		"/healthz": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok")) },
		"/readyz": func(w http.ResponseWriter, _ *http.Request) {
			if !ready.Load() {
				http.Error(w, "RayClusters cannot be listed", http.StatusServiceUnavailable)
				return
			}
			_, _ = w.Write([]byte("ok"))
		},
	})

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	for ctx.Err() == nil {
		err := reconcileAll(ctx, client)
		ready.Store(err == nil)
		if err != nil {
			log.Print(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(*resync):
		}
	}
}
