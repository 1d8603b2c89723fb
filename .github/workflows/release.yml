# Builds and tests each image on a runner of its own architecture, and then writes all tags from one job.
# A git tag such as v1.2.0, or a run by hand, publishes the version tags and `latest`.
# Only the default branch and protected refs may publish, so protect the tags v* with a ruleset.
# The matrix names a local registry, so the images go to this repository on ghcr.io. For another registry, set the
# variables REGISTRY (host/prefix), REGISTRY_HOST and REGISTRY_USER, and the secret REGISTRY_PASSWORD.
# If a package on ghcr.io exists already, give this repository the role Write under its "Manage Actions access".
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      dry_run:
        description: Build, test and upload by digest, but only show what would happen to each tag
        type: boolean
        default: true
      overwrite:
        description: Allow published version tags to change
        type: boolean
        default: false
      qemu:
        description: Run everything on amd64 runners, arm64 under QEMU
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

concurrency:
  group: release-${{ github.ref }}
  queue: max # By default only one run waits, and the next one cancels it.

permissions: {}

defaults:
  run:
    shell: bash

env:
  RAY_BUILDKIT_SOURCE: "."
  RAY_BUILDKIT_REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository) }}
  DRY_RUN: ${{ inputs.dry_run && 'yes' || '' }}
  OVERWRITE: ${{ inputs.overwrite && 'yes' || '' }}
  RUNNERS: ${{ inputs.qemu && 'qemu' || 'native' }}
  RAY_BUILDKIT_OPERATOR_SOURCE: ${{ inputs.operator_repository && format('{0}#{1}:{2}', inputs.operator_repository, inputs.operator_ref, inputs.operator_folder) || '' }}
  RAY_BUILDKIT_OPERATOR_VERSION: ${{ inputs.operator_repository && inputs.operator_ref || '' }}

jobs:
  plan:
    name: check the locks
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - name: Refuse a ref that is not protected
        if: ${{ !inputs.dry_run && !github.ref_protected && github.ref != format('refs/heads/{0}', github.event.repository.default_branch) }}
        run: |
          echo "This branch or tag is not protected. Protect it with a ruleset, or run this on the default branch."
          exit 1
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - name: Install ray-buildkit
        run: uv tool install --python 3.12 "$RAY_BUILDKIT_SOURCE"
      - name: Check that the matrix still names a local registry
        run: |
          planned=$(RAY_BUILDKIT_REGISTRY='' ray-buildkit plan --json)
          if [[ $planned != *localhost:5000/* ]]; then
            echo "The matrix names another registry now. Delete the CI files, and run 'ray-buildkit init' again."
            exit 1
          fi
      - name: Check the locks and list the targets
        id: plan
        run: |
          [ -n "$RAY_BUILDKIT_OPERATOR_SOURCE" ] || ray-buildkit render --check
          ray-buildkit plan --github-matrix "$RUNNERS" >>"$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.id }}
    needs: plan
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write # to push the images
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
      - name: Install ray-buildkit
        run: uv tool install --python 3.12 "$RAY_BUILDKIT_SOURCE"
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        if: inputs.qemu
        with:
          cache-image: false
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0
        with:
          cache-binary: false
          driver-opts: provenance-add-gha=false # This keeps the event, with its e-mail addresses, out of provenance.
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ${{ vars.REGISTRY_HOST || 'ghcr.io' }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Build, test and upload by digest
        env:
          ID: ${{ matrix.id }}
        run: ray-buildkit release --stage "$ID"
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
    if: ${{ !cancelled() && needs.plan.result == 'success' }} # One image's failure does not hold back the others.
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write # to push the images
    outputs:
      images: ${{ steps.publish.outputs.IMAGES }} # JSON: each image's id -> repository:tag@digest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - name: Install ray-buildkit
        run: uv tool install --python 3.12 "$RAY_BUILDKIT_SOURCE"
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ${{ vars.REGISTRY_HOST || 'ghcr.io' }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: receipts-*
          path: ${{ runner.temp }}/receipts
      - name: Lock the operator that was named by hand
        if: inputs.operator_repository
        run: ray-buildkit lock && ray-buildkit render
      - name: Write the tags and verify them
        id: publish
        run: |
          mkdir -p "$RUNNER_TEMP/receipts"
          ray-buildkit publish --receipts "$RUNNER_TEMP/receipts" \
            --summary "$GITHUB_STEP_SUMMARY" --outputs "$GITHUB_OUTPUT" ${DRY_RUN:+--dry-run} ${OVERWRITE:+--overwrite}
          [ -n "$DRY_RUN" ] || ray-buildkit verify --receipts "$RUNNER_TEMP/receipts"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: release
          path: .ray-buildkit/release
          include-hidden-files: true
          overwrite: true
