# Builds and tests each target on its own kind of runner, then writes all tags from one job.
#
# Repository variables:
#   RAY_BUILDKIT_SOURCE   where ray-buildkit is installed from, like git+https://HOST/ray-buildkit@TAG.
#                         It may be unset in ray-buildkit's own repository.
#   REGISTRY              host/prefix to publish to. The default is this repository on ghcr.io.
#   REGISTRY_HOST, REGISTRY_USER and the secret REGISTRY_PASSWORD: the login, for any other registry.
#
# For a private package index, add UV_INDEX_<NAME>_USERNAME and _PASSWORD under `env` below, from secrets.
#
# Disk: a hosted runner promises 14 GB. A build job needs about three times the unpacked size of its image: the
# builder, the store and the test's engine each hold a copy. A CUDA base with PyTorch does not fit. Build those
# on a runner with 50 GB or more (set `runs-on` of the job `build`), or delete the runner's unused SDKs first.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      dry_run:
        description: Build and test, show what would happen to each tag, and write nothing
        type: boolean
        default: true
      qemu:
        description: Run everything on amd64 runners, arm64 under QEMU
        type: boolean
        default: false
      overwrite:
        description: Allow published version tags to change
        type: boolean
        default: false
      operator_repository:
        description: Git URL of the operator, to replace the matrix's
        type: string
      operator_ref:
        description: Its tag or branch, which is also the image's version
        type: string
      operator_folder:
        description: The Go module's folder in it
        type: string
        default: ray-operator

permissions: {}

concurrency:
  group: release
  cancel-in-progress: false

defaults:
  run:
    shell: bash

env:
  SOURCE: ${{ vars.RAY_BUILDKIT_SOURCE || '.' }}
  DRY_RUN: ${{ inputs.dry_run && 'yes' || '' }}
  OVERWRITE: ${{ inputs.overwrite && 'yes' || '' }}
  RUNNERS: ${{ inputs.qemu && 'qemu' || 'native' }}
  RAY_BUILDKIT_REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository) }}
  RAY_BUILDKIT_OPERATOR_SOURCE: ${{ inputs.operator_repository && format('{0}#{1}:{2}', inputs.operator_repository, inputs.operator_ref, inputs.operator_folder) || '' }}
  RAY_BUILDKIT_OPERATOR_VERSION: ${{ inputs.operator_repository && inputs.operator_ref || '' }}

jobs:
  plan:
    name: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - name: Install
        run: uv tool install --python 3.12 "$SOURCE" || { echo "Set the variable RAY_BUILDKIT_SOURCE."; exit 1; }
      - name: Plan
        id: plan
        run: ray-buildkit plan --github-matrix "$RUNNERS" >>"$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.id }}
    needs: plan
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write # to upload by digest, and for the cache
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        if: inputs.qemu
        with:
          cache-image: false
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0
        with:
          cache-binary: false
          # Or else provenance holds the whole event, with its e-mail addresses and inputs.
          driver-opts: provenance-add-gha=false
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ${{ vars.REGISTRY_HOST || 'ghcr.io' }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Install
        run: uv tool install --python 3.12 "$SOURCE"
      - name: Build, test and stage
        env:
          ID: ${{ matrix.id }}
        run: |
          if [ -n "$DRY_RUN" ]; then
            ray-buildkit release --stage --dry-run "$ID"
          else
            ray-buildkit release --stage --cache "${RAY_BUILDKIT_REGISTRY,,}/build-cache" "$ID"
          fi
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: receipts-${{ matrix.id }}
          path: .ray-buildkit/receipts
          include-hidden-files: true
          overwrite: true
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: failure()
        with:
          name: logs-${{ matrix.id }}
          path: .ray-buildkit/logs
          include-hidden-files: true
          overwrite: true

  publish:
    name: publish
    needs: [plan, build]
    # One image's failure does not hold back the others.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write # to write the tags
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ${{ vars.REGISTRY_HOST || 'ghcr.io' }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: receipts-*
          path: receipts
      - name: Install
        run: uv tool install --python 3.12 "$SOURCE"
      - name: Publish and verify
        run: |
          ray-buildkit lock
          ray-buildkit render
          ray-buildkit publish --receipts receipts --summary "$GITHUB_STEP_SUMMARY" \
            ${DRY_RUN:+--dry-run} ${OVERWRITE:+--overwrite}
          [ -n "$DRY_RUN" ] || ray-buildkit verify --receipts receipts
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: release
          path: .ray-buildkit/release
          include-hidden-files: true
          overwrite: true
