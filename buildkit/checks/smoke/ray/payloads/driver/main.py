"""Join the cluster, call the function that the first argument names, and print its answer as JSON."""

import json
import sys

import ray

if __name__ == "__main__":
    ray.init(address="auto", namespace="smoke", log_to_driver=False)
    print("\nRESULT " + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
