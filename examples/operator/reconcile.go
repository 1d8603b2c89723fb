package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"net/http"
	"strings"

	"github.com/VictoriaMetrics/metrics"
)

const tokenKey = "auth_token"

var (
	podsCreated = metrics.NewCounter("example_operator_pods_created_total")
	failures    = metrics.NewCounter("example_operator_reconcile_errors_total")
)

// reconciler makes what one RayCluster lacks. It changes and removes nothing.
type reconciler struct {
	api     *client
	cluster rayCluster
}

func (r reconciler) path(resource string) string {
	return "/api/v1/namespaces/" + r.cluster.Metadata.Namespace + "/" + resource
}

// ensure takes an object that exists already for a success.
func (r reconciler) ensure(ctx context.Context, resource string, item object) error {
	err := r.api.call(ctx, http.MethodPost, r.path(resource), item, nil)
	if errors.Is(err, errExists) {
		return nil
	}
	if err == nil && resource == "pods" {
		podsCreated.Inc()
		log.Printf("created a Pod of %s/%s", r.cluster.Metadata.Namespace, r.cluster.Metadata.Name)
	}
	return err
}

func (r reconciler) head(ctx context.Context) error {
	c := r.cluster
	if c.secretName() != "" && c.Spec.AuthOptions.SecretName == "" {
		secret := c.owned("Secret", c.secretName(), nil, "stringData", object{tokenKey: rand.Text()})
		if err := r.ensure(ctx, "secrets", secret); err != nil {
			return err
		}
	}
	labels := c.labels("head", "headgroup")
	service := object{"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": true}
	if err := r.ensure(ctx, "services", c.owned("Service", c.serviceName(), nil, "spec", service)); err != nil {
		return err
	}
	spec, err := headSpec(c)
	if err != nil {
		return err
	}
	return r.ensure(ctx, "pods", c.owned("Pod", c.Metadata.Name+"-head", labels, "spec", spec))
}

func (r reconciler) workers(ctx context.Context, g group) error {
	c := r.cluster
	var pods struct {
		Items []struct {
			Metadata struct{ DeletionTimestamp string }
		}
	}
	selector := "?labelSelector=ray.io/cluster%3D" + c.Metadata.Name + ",ray.io/group%3D" + g.GroupName
	if err := r.api.call(ctx, http.MethodGet, r.path("pods")+selector, nil, &pods); err != nil {
		return err
	}
	missing := g.size()
	for _, pod := range pods.Items {
		if pod.Metadata.DeletionTimestamp == "" {
			missing--
		}
	}
	spec, err := workerSpec(c, g)
	for ; err == nil && missing > 0; missing-- {
		name := strings.ToLower(c.Metadata.Name + "-" + g.GroupName + "-" + rand.Text()[:5])
		err = r.ensure(ctx, "pods", c.owned("Pod", name, c.labels("worker", g.GroupName), "spec", spec))
	}
	return err
}

// reconcileAll fails only if the list cannot be read: one bad RayCluster does not stop the others.
func reconcileAll(ctx context.Context, api *client) error {
	var clusters struct{ Items []rayCluster }
	if err := api.call(ctx, http.MethodGet, "/apis/ray.io/v1/rayclusters", nil, &clusters); err != nil {
		return err
	}
	for _, cluster := range clusters.Items {
		if cluster.Metadata.DeletionTimestamp != "" {
			continue
		}
		r := reconciler{api, cluster}
		err := r.head(ctx)
		for _, g := range cluster.Spec.WorkerGroupSpecs {
			err = errors.Join(err, r.workers(ctx, g))
		}
		if err != nil {
			failures.Inc()
			log.Print(err)
		}
	}
	return nil
}
