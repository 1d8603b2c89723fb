package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Like KubeRay before v1.6, this controller probes every Ray with wget.
const (
	rayletProbe = "wget -T 2 -q -O- http://localhost:52365/api/local_raylet_healthz | grep success"
	gcsProbe    = "wget -T 2 -q -O- http://localhost:8265/api/gcs_healthz | grep success"
)

func bash(script string) []string {
	return []string{"/bin/bash", "-c", script}
}

func list(owner object, key string) []any {
	items, _ := owner[key].([]any)
	return items
}

// startCommand puts the container's own command and arguments before `ray start`.
func startCommand(container object, flags string, params map[string]string) string {
	script := "ulimit -n 65536; ray start --block --dashboard-agent-listen-port=52365 --metrics-export-port=8080 " + flags
	for _, name := range slices.Sorted(maps.Keys(params)) {
		script += fmt.Sprintf(" --%s=%s", name, params[name])
	}
	if own := slices.Concat(list(container, "command"), list(container, "args")); len(own) > 0 {
		return strings.TrimSpace(fmt.Sprintln(own...)) + " && " + script
	}
	return script
}

// rayPod returns the spec of a group's Pod, and in it the first container, which runs Ray.
func rayPod(cluster rayCluster, g group, flags, probe string) (object, object, error) {
	var spec object
	if err := json.Unmarshal(g.Template.Spec, &spec); err != nil {
		return nil, nil, fmt.Errorf("a group has no Pod template: %w", err)
	}
	var container object
	if containers := list(spec, "containers"); len(containers) > 0 {
		container, _ = containers[0].(object)
	}
	if container == nil {
		return nil, nil, errors.New("a group has no container")
	}
	container["command"], container["args"] = bash(startCommand(container, flags, g.RayStartParams)), nil
	container["readinessProbe"] = object{"exec": object{"command": bash(probe)}, "periodSeconds": 2, "timeoutSeconds": 5}
	if secret := cluster.secretName(); secret != "" {
		container["env"] = append(list(container, "env"),
			object{"name": "RAY_AUTH_MODE", "value": "token"},
			object{"name": "RAY_AUTH_TOKEN", "valueFrom": object{"secretKeyRef": object{"name": secret, "key": tokenKey}}},
		)
	}
	return spec, container, nil
}

func headSpec(cluster rayCluster) (object, error) {
	spec, _, err := rayPod(cluster, cluster.Spec.HeadGroupSpec, "--head", rayletProbe+" && "+gcsProbe)
	return spec, err
}

// workerSpec has an init container that waits for the head.
func workerSpec(cluster rayCluster, g group) (object, error) {
	address := "--address=" + cluster.serviceName() + ":6379"
	spec, container, err := rayPod(cluster, g, address, rayletProbe)
	if err != nil {
		return nil, err
	}
	spec["initContainers"] = append(list(spec, "initContainers"), object{
		"name":    "wait-gcs-ready",
		"image":   container["image"],
		"env":     container["env"],
		"command": bash("until ray health-check " + address + "; do sleep 1; done"),
	})
	return spec, nil
}
