# make images [REGISTRY=host/prefix] [ONLY='glob'] [OPERATOR_SOURCE=... OPERATOR_VERSION=...]
export RAY_BUILDKIT_REGISTRY ?= $(REGISTRY)
export RAY_BUILDKIT_OPERATOR_SOURCE ?= $(OPERATOR_SOURCE)
export RAY_BUILDKIT_OPERATOR_VERSION ?= $(OPERATOR_VERSION)
export ONLY

.PHONY: images smoke-arm64 clean

images:
	set -f; ray-buildkit release $$ONLY

smoke-arm64:
	ray-buildkit lock default && ray-buildkit render default
	ray-buildkit build --arch arm64 default && ray-buildkit smoke --arch arm64 default

clean:
	ray-buildkit prune --all
