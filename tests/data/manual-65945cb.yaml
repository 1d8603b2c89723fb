# What the manual of release 65945cb shows. A program that follows that manual may rely on each of these.
commands:
  "": [--version, --debug]
  init: [--ci, -f, --file, --registry, --arch, --json, --debug]
  plan: [--github-matrix, --files, --tag, -f, --file, --registry, --arch, --json, --debug, --operator-source,
    --operator-version, --operator-repository]
  lock: [--check, --upgrade, --upgrade-package, --revision, -f, --file, --registry, --arch, --json, --debug,
    --operator-source, --operator-version, --operator-repository]
  render: [--check, -f, --file, --registry, --arch, --json, --debug, --operator-source, --operator-version,
    --operator-repository]
  build: [--force, --builder, --cache, --no-cache, -j, --jobs, --load, -f, --file, --registry, --arch, --json,
    --debug, --operator-source, --operator-version, --operator-repository]
  smoke: [--level, --image, --crds, --deploy, --allow-foreign, --force, --junit, -f, --file, --registry, --arch,
    --json, --debug, --operator-source, --operator-version, --operator-repository]
  audit: [--allow-foreign, --size-budget, --junit, -f, --file, --registry, --arch, --json, --debug]
  run: [-e, --env, --builder, -f, --file, --registry, --arch, --json, --debug]
  serve: [--port, --watch, --offline, --builder, -f, --file, --registry, --arch, --json, --debug]
  scan: [--fail-on, --junit, -f, --file, --registry, --arch, --json, --debug, --operator-source, --operator-version,
    --operator-repository]
  diff: [--published, --markdown, -f, --file, --registry, --arch, --json, --debug]
  publish: [--tag, --dry-run, --stage, --overwrite, --pin, --sbom, --scan, --sign, --sign-key,
    --no-transparency-log, --summary, --outputs, --receipts, --level, -f, --file, --registry, --arch, --json,
    --debug, --operator-source, --operator-version, --operator-repository]
  verify: [--tag, --receipts, --junit, -f, --file, --registry, --arch, --json, --debug, --operator-source,
    --operator-version, --operator-repository]
  release: [--level, --force, --builder, --cache, --no-cache, -j, --jobs, --tag, --dry-run, --stage, --overwrite,
    --pin, --sbom, --scan, --sign, --sign-key, --no-transparency-log, --summary, --outputs, --e2e, --operator-image,
    --chart, -f, --file, --registry, --arch, --json, --debug, --operator-source, --operator-version,
    --operator-repository]
  pin: [--check, --tag, -f, --file, --registry, --arch, --json, --debug, --operator-source, --operator-version,
    --operator-repository]
  outdated: [--exit-code, -f, --file, --registry, --arch, --json, --debug, --operator-source, --operator-version,
    --operator-repository]
  patch: [--project, -f, --file, --registry, --arch, --json, --debug, --operator-source, --operator-version,
    --operator-repository]
  check: [--offline, --junit, -f, --file, --registry, --arch, --json, --debug]
  e2e: [--image, --manifest, --operator-image, --chart, --context, --junit, -f, --file, --registry, --arch, --json,
    --debug, --operator-source, --operator-version, --operator-repository]
  doctor: [--sign-key, --builder, -f, --file, --registry, --arch, --json, --debug]
  prune: [--all, --dry-run, -f, --file, --registry, --arch, --json, --debug]
  schema: []
  completion: []
matrix_keys:  # by the keys that they stand under, without the names that users choose
  "": [version, registry, architectures, base, compression, provenance, indexes, ray, apps, operator, scan]
  indexes: [python, conda, go, apt_snapshot]
  ray: [pip, requirements, apt, env, labels, files, checks, allow_foreign, size_budget_mb, extras, extra_indexes,
    compile, build_apt, ignore, path, libpython, workdir, command, models, test, repository, versions, python,
    default_python, flavors, default_gpu, exclude, resolve_as_of, java, wheels]
  ray.checks: [name, command, imports]
  ray.extra_indexes: [url, packages]
  ray.models: [huggingface, include, url]
  ray.test: [env, skip_imports]
  ray.test.env: [from_env]
  ray.flavors: [pip, requirements, apt, env, labels, files, checks, allow_foreign, size_budget_mb, extras,
    extra_indexes, compile, build_apt, ignore, path, libpython, workdir, command, models, test, base]
  ray.flavors.checks: [name, command, imports]
  ray.flavors.extra_indexes: [url, packages]
  ray.flavors.models: [huggingface, include, url]
  ray.flavors.test: [env, skip_imports]
  ray.flavors.test.env: [from_env]
  ray.exclude: [ray, python, flavor, arch]
  apps: [pip, requirements, apt, env, labels, files, checks, allow_foreign, size_budget_mb, extras, extra_indexes,
    compile, build_apt, ignore, path, libpython, workdir, command, models, test, base, repository, project,
    project_extras, project_groups, version, ray, python, flavor, architectures, serve, serve_request, jobs, deploy]
  apps.checks: [name, command, imports]
  apps.extra_indexes: [url, packages]
  apps.models: [huggingface, include, url]
  apps.test: [env, skip_imports, requests]
  apps.test.env: [from_env]
  apps.test.requests: [path, body, status, contains]
  apps.serve_request: [path, body]
  apps.jobs: [entrypoint, test]
  operator: [repository, version, source, main, labels, size_budget_mb]
  scan: [fail_on, fail_unfixed, max_database_age_days, exceptions]
  scan.exceptions: [id, reason, until, package, images]
json_keys:
  plan: [images.id, images.repository, images.platforms, images.tags, images.aarch64_tags, images.targets, warnings]
  plan --files: [images.files.path, images.files.size]
  check: [results.target, results.check, results.status, results.detail, results.remedy]
  error: [error.cause, error.remedy, error.status]
  outdated: [outdated, project]
  run: [target, digest, status]
  publish: [format, images.id, images.digest, images.problem, images.diff, images.scan, images.changes.tag,
    images.changes.conflict, images.targets.layers.name, images.targets.layers.reused_from]
job_outputs: [IMAGES, IMAGE, DIGEST]
template_blocks:
  ray.Dockerfile.j2: [stages, system, root, user, command]
  operator.Dockerfile.j2: [stages, root, command, compile]
template_values:
  ray.Dockerfile.j2: [image.id, image.version, image.python, image.flavor, image.extras, lock]
  operator.Dockerfile.j2: [image.id, image.version, lock]
api_calls:  # a name that ends in = is passed by keyword, and the others in this order
  Project: [path, overrides]
  Options: [level=]
  Policy: [dry_run=, scan=, pin=, summary=, e2e=]
  E2eOptions: []
  plan: [project, globs, arch=]
  lock: [project, globs, upgrade=, upgrade_packages=]
  revise: [project, globs, number=]
  outdated: [project, globs]
  patch: [project, globs, project_locks=]
  render: [project, globs]
  build: [project, globs, arch=, options=, load=]
  smoke: [project, globs, arch=, options=]
  verify: [project, globs, receipts=]
  scan: [project, globs, arch=, fail_on=]
  diff: [before, after, project, arch=]
  publish: [project, globs, options=, policy=, receipts=]
  release: [project, globs, options=, policy=]
  pin: [project, globs, check=]
  run: [project, image, command, arch=, env=]
  serve: [project, app, arch=, port=, watch=, offline=, on_ready=]
  audit_image: [reference]
  smoke_image: [reference, level=]
api_attributes:
  Image: [id, tags]
  Update: [moved, revisions]
  Receipt: []
  Result: []
  Diff: [platforms]
  Outcome: [image, problem, digest, diff, scan, e2e]
  Ran: [status]
  Progress: [step, note, warn]
api_errors: [BadInput, NotReady, Failure]
