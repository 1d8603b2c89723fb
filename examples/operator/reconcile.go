package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"

	"github.com/VictoriaMetrics/metrics"
)

var (
	podsCreated = metrics.NewCounter("example_operator_head_pods_created_total")
	failures    = metrics.NewCounter("example_operator_reconcile_errors_total")
)

type object = map[string]any

type rayCluster struct {
	Metadata struct{ Name, Namespace, UID, DeletionTimestamp string }
	Spec     struct {
		HeadGroupSpec struct {
			Template struct{ Spec json.RawMessage }
		}
	}
}

// headPod is owned by its RayCluster, so that it is deleted with it.
func headPod(cluster rayCluster) object {
	meta := cluster.Metadata
	return object{
		"apiVersion": "v1",
		"kind":       "Pod",
		"metadata": object{
			"name":   meta.Name + "-head",
			"labels": object{"ray.io/cluster": meta.Name, "ray.io/node-type": "head", "ray.io/group": "headgroup"},
			"ownerReferences": []object{
				{"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": meta.Name, "uid": meta.UID, "controller": true},
			},
		},
		"spec": cluster.Spec.HeadGroupSpec.Template.Spec,
	}
}

// reconcileAll fails only if the list cannot be read: one bad RayCluster does not stop the others.
func reconcileAll(ctx context.Context, api *client) error {
	var list struct{ Items []rayCluster }
	if err := api.call(ctx, http.MethodGet, "/apis/ray.io/v1/rayclusters", nil, &list); err != nil {
		return err
	}
	for _, cluster := range list.Items {
		meta := cluster.Metadata
		if meta.DeletionTimestamp != "" {
			continue
		}
		err := api.call(ctx, http.MethodPost, "/api/v1/namespaces/"+meta.Namespace+"/pods", headPod(cluster), nil)
		if err == nil {
			podsCreated.Inc()
			log.Printf("created the head Pod of %s/%s", meta.Namespace, meta.Name)
		} else if !errors.Is(err, errExists) {
			failures.Inc()
			log.Print(err)
		}
	}
	return nil
}
