"""Ray on Kubernetes: a throwaway API server or node, or the user's cluster, and the workloads that run there."""
