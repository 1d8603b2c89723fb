"""A base image is asked whether it has CUDA."""

import pytest

from buildkit.state.store import Store
from tests.support import images
from tests.support.cuda import NO_CUDA, TORCH, lock_of, needs_driver


@pytest.mark.parametrize(("env", "has_cuda"), [(["CUDA_VERSION=12.8.1"], True), (["LANG=C"], False), (None, False)])
def test_a_base_of_any_name_has_cuda_if_it_says_so(tmp_path, prefix, env, has_cuda):
    store = Store(tmp_path)
    base = images.push(store, f"{prefix}/base:1", images.make(store, "amd64", {"a": ""}, Env=env))
    lock = lock_of(NO_CUDA, base)
    assert needs_driver(lock) == has_cuda
    assert needs_driver(lock, lock_of(TORCH, base, nvidia_driver=True)) == has_cuda
    assert needs_driver(lock, lock_of(NO_CUDA)) == has_cuda
    assert not needs_driver(lock, lock)
