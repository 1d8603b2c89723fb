# Applied only when one node cannot meet the selectors of all Pods, as when the head and the workers select different
# node pools. The Pods then lose their placement rules as they are created, and the manifests stay as they are.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: any-node}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          (has(object.spec.nodeSelector) ? [JSONPatch{op: "remove", path: "/spec/nodeSelector"}] : [])
          + (has(object.spec.affinity) ? [JSONPatch{op: "remove", path: "/spec/affinity"}] : [])
          + (has(object.spec.topologySpreadConstraints)
            ? [JSONPatch{op: "remove", path: "/spec/topologySpreadConstraints"}] : [])
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: any-node}
spec: {policyName: any-node}
