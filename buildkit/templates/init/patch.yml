# Each week: move the locks with `ray-buildkit patch`, build and test what changed, and open a pull request that
# shows the difference. Nothing is published: after the merge, run the workflow `release`.
#
# It takes the variables and secrets that release.yml lists. In the repository's settings, under Actions, allow
# GitHub Actions to create pull requests. The first job builds every image on one runner, arm64 under QEMU: for a
# large matrix, give it a runner with more disk, or set the variable PATCH_ONLY to globs of the images to patch.
name: patch

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: patch
  cancel-in-progress: false

defaults:
  run:
    shell: bash

env:
  SOURCE: ${{ vars.RAY_BUILDKIT_SOURCE || '.' }}
  ONLY: ${{ vars.PATCH_ONLY }}
  BRANCH: ray-buildkit/patch
  RAY_BUILDKIT_REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository) }}

jobs:
  patch:
    name: patch, build and test
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
      packages: read # to compare with what the tags hold
    outputs:
      changed: ${{ steps.patch.outputs.changed }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        with:
          cache-image: false
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0
        with:
          cache-binary: false
          driver-opts: provenance-add-gha=false
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ${{ vars.REGISTRY_HOST || 'ghcr.io' }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Install
        run: uv tool install --python 3.12 "$SOURCE" || { echo "Set the variable RAY_BUILDKIT_SOURCE."; exit 1; }
      - name: Patch, build and test
        id: patch
        run: |
          read -ra globs <<<"$ONLY"
          proposal=$RUNNER_TEMP/proposal
          mkdir -p "$proposal"
          ray-buildkit lock "${globs[@]}"
          ray-buildkit patch "${globs[@]}" | sed 's/^/    /' | tee "$proposal/body.md"
          git add dockerfiles
          git diff --cached --binary >"$proposal/locks.diff"
          [ -s "$proposal/locks.diff" ] || exit 0
          echo >>"$proposal/body.md"
          ray-buildkit release --dry-run --summary "$proposal/body.md" "${globs[@]}"
          git add dockerfiles
          git diff --cached --binary >"$proposal/locks.diff"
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

  # Apart from the job above, so that no new package's code runs where there is a token that may write.
  propose:
    name: open the pull request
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
      - name: Push and propose
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          proposal=$RUNNER_TEMP/proposal title="Patch the images' locks"
          git switch --create "$BRANCH"
          git apply --include='dockerfiles/*' "$proposal/locks.diff"
          git add dockerfiles
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "$title"
          gh auth setup-git
          git push --force origin "$BRANCH"
          head -c 60000 "$proposal/body.md" >"$proposal/short.md" # GitHub's limit is 65,536
          if [ -n "$(gh pr list --head "$BRANCH" --json number --jq '.[].number')" ]; then
            gh pr edit "$BRANCH" --body-file "$proposal/short.md"
          else
            gh pr create --head "$BRANCH" --title "$title" --body-file "$proposal/short.md"
          fi
