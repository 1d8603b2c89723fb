"""Put built images into the local engine, under the names that they would be published as."""

from collections.abc import Sequence

from buildkit.matrix.plan import by_image
from buildkit.matrix.plan.images import Target
from buildkit.release.pipeline import Pipeline
from buildkit.state.store import write_archive


def _names(target: Target, *, has_plain_tags: bool) -> list[str]:
    image = target.image
    tags = [*(image.tags if has_plain_tags else ()), *(image.aarch64_tags if target.arch == "arm64" else ())]
    return [f"{image.repository}:{tag}" for tag in tags]


def load(pipeline: Pipeline, targets: Sequence[Target]) -> list[str]:
    """Return the names. An engine's tag holds one architecture: a plain tag gets the engine's own, if it is there."""
    engine, project, loaded = pipeline.engine, pipeline.project, []
    for _, own in by_image([target for target in targets if pipeline.builds.is_stored(target)]):
        plain = next((target for target in own if target.arch == engine.info.arch), own[0])
        for target in own:
            receipt, names = pipeline.builds.receipt(target), _names(target, has_plain_tags=target is plain)
            if receipt and names:
                with project.progress.step(f"load {target.id}"), engine.loading() as archive:
                    write_archive(project.store, receipt.image, names[0], archive)
                for name in names[1:]:
                    engine.tag(names[0], name)
                loaded += names
    return loaded
