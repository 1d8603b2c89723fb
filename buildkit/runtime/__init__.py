"""Run Ray in a container or a Pod, for the smoke test, `e2e` and `serve`. The verdicts are given in checks/."""
