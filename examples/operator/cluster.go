package main

import "encoding/json"

type object = map[string]any

// group is the head's or a worker group's part of a RayCluster.
type group struct {
	GroupName                          string
	Replicas, MinReplicas, MaxReplicas *int
	RayStartParams                     map[string]string
	Template                           struct{ Spec json.RawMessage }
}

// rayCluster holds as much of the resource as this controller reads.
type rayCluster struct {
	Metadata struct{ Name, Namespace, UID, DeletionTimestamp string }
	Spec     struct {
		AuthOptions      struct{ Mode, SecretName string }
		HeadGroupSpec    group
		WorkerGroupSpecs []group
	}
}

// size is replicas, kept between minReplicas and maxReplicas.
func (g group) size() int {
	size := 0
	if g.Replicas != nil {
		size = *g.Replicas
	}
	if g.MinReplicas != nil {
		size = max(size, *g.MinReplicas)
	}
	if g.MaxReplicas != nil {
		size = min(size, *g.MaxReplicas)
	}
	return size
}

func (c rayCluster) serviceName() string {
	return c.Metadata.Name + "-head-svc"
}

// secretName is empty unless the cluster asks for a token.
func (c rayCluster) secretName() string {
	switch options := c.Spec.AuthOptions; {
	case options.Mode != "token":
		return ""
	case options.SecretName != "":
		return options.SecretName
	}
	return c.Metadata.Name
}

func (c rayCluster) labels(nodeType, groupName string) object {
	return object{"ray.io/cluster": c.Metadata.Name, "ray.io/node-type": nodeType, "ray.io/group": groupName}
}

// owned makes an object that is deleted with its RayCluster.
func (c rayCluster) owned(kind, name string, labels object, field string, value any) object {
	meta := c.Metadata
	owner := object{"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": meta.Name, "uid": meta.UID, "controller": true}
	return object{
		"apiVersion": "v1",
		"kind":       kind,
		"metadata":   object{"name": name, "labels": labels, "ownerReferences": []object{owner}},
		field:        value,
	}
}
