"""What an image with CUDA needs to find the GPU driver. GKE mounts it at /usr/local/nvidia, and sets no variable.

The folders are appended, so the base's own paths, and a driver that the runtime injects elsewhere, still work.
NVIDIA_VISIBLE_DEVICES is not set, since it can give a Pod GPUs that it did not ask for.
"""

from buildkit.lock.files import AnyLock

DRIVER = "/usr/local/nvidia"
PROGRAMS = f"{DRIVER}/bin"
LIBRARIES = f"{DRIVER}/lib64"
LABEL = "io.ray-buildkit.gpu-driver"
"""An image with this label promises to find the driver, and the smoke test holds it to that."""


def instructions(lock: AnyLock) -> list[str]:
    """The ENV and LABEL of an image with CUDA. They follow the matrix's `env`, which may set the same variables."""
    if not lock.resolved.get("nvidia_driver"):
        return []
    # An empty entry in LD_LIBRARY_PATH would mean the working folder, so the ':' comes only after a value.
    libraries = "${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}" + LIBRARIES
    return [f'ENV PATH="$PATH:{PROGRAMS}" LD_LIBRARY_PATH="{libraries}"', f"LABEL {LABEL}={DRIVER}"]


def profile(lock: AnyLock) -> str:
    """The lines for a login shell, where /etc/profile may have reset both variables; "" without CUDA."""
    if not lock.resolved.get("nvidia_driver"):
        return ""
    return "".join(
        f'case ":${{{name}-}}:" in *:{folder}:*) ;; *) export {name}="${{{name}:+${name}:}}{folder}" ;; esac\n'
        for name, folder in (("PATH", PROGRAMS), ("LD_LIBRARY_PATH", LIBRARIES))
    )
