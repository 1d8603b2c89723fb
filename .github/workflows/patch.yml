# Each week: moves the locks to the newest fixes, builds and tests the images, and opens a pull request that shows the
# difference. Nothing is published. In the repository's settings, allow GitHub Actions to create pull requests.
# If the source has changed since its version was published, the fixes go out with the next version. The diff says so.
name: patch

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

concurrency:
  group: patch
  cancel-in-progress: false

permissions: {}

defaults:
  run:
    shell: bash

env:
  RAY_BUILDKIT_SOURCE: "."
  RAY_BUILDKIT_REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository) }}
  ONLY: ${{ vars.PATCH_ONLY }} # a glob, if one runner's disk cannot hold every image

jobs:
  patch:
    name: patch, build and test
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
      packages: read # to compare with the published images
    outputs:
      changed: ${{ steps.patch.outputs.changed }}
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
      - name: Patch, build and test
        id: patch
        run: |
          proposal=$RUNNER_TEMP/proposal
          mkdir -p "$proposal"
          ray-buildkit patch ${ONLY:+"$ONLY"} | sed 's/^/    /' | tee "$proposal/body.md"
          git add --update && git add dockerfiles
          git diff --cached --binary >"$proposal/changes.diff"
          [ -s "$proposal/changes.diff" ] || exit 0
          ray-buildkit build ${ONLY:+"$ONLY"}
          ray-buildkit smoke ${ONLY:+"$ONLY"}
          echo >>"$proposal/body.md"
          ray-buildkit diff --published --markdown ${ONLY:+"$ONLY"} >>"$proposal/body.md" ||
            echo "The images could not be compared with the published ones. The log says why." >>"$proposal/body.md"
          echo changed=yes >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: steps.patch.outputs.changed
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal
          overwrite: true
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: failure()
        with:
          name: logs
          path: .ray-buildkit/logs
          include-hidden-files: true
          overwrite: true

  # This job alone may write to the repository, and it runs none of the project's code.
  propose:
    name: open a pull request
    needs: patch
    if: needs.patch.outputs.changed
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open or update its pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal
      - name: Push the branch and open its pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ray-buildkit/patch
          TITLE: Patch the images
        run: |
          git switch --create "$BRANCH"
          git apply --index --include='dockerfiles/*' "$RUNNER_TEMP/proposal/changes.diff"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "$TITLE"
          gh auth setup-git
          git push --force origin "$BRANCH"
          head -c 60000 "$RUNNER_TEMP/proposal/body.md" >"$RUNNER_TEMP/body.md" # GitHub's limit is 65,536.
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/body.md"
          else
            gh pr create --head "$BRANCH" --title "$TITLE" --body-file "$RUNNER_TEMP/body.md"
          fi
