"""The two architectures, and what each tool calls them."""

ARCHITECTURES = ("amd64", "arm64")
MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}
CONDA_SUBDIR = {"amd64": "linux-64", "arm64": "linux-aarch64"}
ELF_MACHINE = {"amd64": "EM_X86_64", "arm64": "EM_AARCH64"}
AARCH64 = "-aarch64"
"""The end of Ray's tags for arm64 alone."""

_SPELLINGS = {
    **dict.fromkeys(("amd64", "x86_64", "x86-64", "x64"), "amd64"),
    **dict.fromkeys(("arm64", "aarch64", "arm64/v8"), "arm64"),
}


def normalize(text: str) -> str:
    """`amd64` or `arm64`, from any usual spelling."""
    try:
        return _SPELLINGS[text.strip().lower().removeprefix("linux/")]
    except KeyError:
        raise ValueError(f"unknown architecture {text!r}. Use amd64 or arm64.") from None


def manylinux(glibc: str) -> str:
    """The newest kind of wheel that runs on this glibc, among those that uv has a name for."""
    return f"manylinux_2_{min(int(glibc.split('.')[1]), 40)}"


def marker_environment(arch: str, python: str) -> dict[str, str]:
    """What Python's markers see in an image."""
    return {
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python if python.count(".") == 2 else f"{python}.99",
        "platform_machine": MACHINE[arch],
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
