"""The check `app-serves` as it was called before it had a cluster of its own."""

from dataclasses import replace
from typing import Any

from buildkit.results import Check, Verdict
from buildkit.smoke.app import serving
from buildkit.smoke.app.cluster import AppCluster
from buildkit.smoke.ray.node_checks import ClusterMember


def _judge(member: ClusterMember) -> Verdict:
    return serving.app_serves.judge(AppCluster(member.cluster.lab, member.loaded, nodes=[member.head, member.node]))


_today: Check[Any] = serving.app_serves
app_serves: Check[ClusterMember] = replace(_today, judge=_judge)
