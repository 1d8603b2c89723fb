# The node has only this machine's CPUs and memory to promise. So that manifests can be applied as they are, every
# container asks for next to nothing. Its limits stay, and Ray sizes itself by them. No image is pulled: the
# node has been given all that it needs.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: small-requests}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >
          Object{spec: Object.spec{
            containers: object.spec.containers.map(c, Object.spec.containers{
              name: c.name,
              imagePullPolicy: "IfNotPresent",
              resources: Object.spec.containers.resources{requests: {"cpu": "10m", "memory": "8Mi"}}
            }),
            initContainers: object.spec.?initContainers.orValue([]).map(c, Object.spec.initContainers{
              name: c.name,
              imagePullPolicy: "IfNotPresent",
              resources: Object.spec.initContainers.resources{requests: {"cpu": "10m", "memory": "8Mi"}}
            })
          }}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: small-requests}
spec: {policyName: small-requests}
