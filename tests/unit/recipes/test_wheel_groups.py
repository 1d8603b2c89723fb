"""Which wheels share a layer."""

from hypothesis import given
from hypothesis import strategies as st

from buildkit.lock import entries, files
from buildkit.lock.entries import Entry
from buildkit.lock.files import Lock
from buildkit.recipes.dockerfile import Stage
from buildkit.recipes.ray.wheel_groups import LARGE_WHEEL_BYTES, MOST_LARGE_WHEELS, wheel_groups

SIZES = st.dictionaries(st.from_regex(r"p[a-z]{1,6}", fullmatch=True), st.integers(0, 3 * LARGE_WHEEL_BYTES))


def lock_of(extra, dependencies=None, machines=None):
    dependencies = dependencies or {"click": 1}

    def listing(sizes):
        return entries.listing(Entry(name, "1", (machines or {}).get(name, ""), ("ab",)) for name in sorted(sizes))

    lists = {files.DEPENDENCIES: listing(dependencies), files.RAY: listing(["ray"]), files.EXTRA: listing(extra)}
    lists[files.SIZES] = "".join(f"amd64 {name} {size}\n" for name, size in (extra | dependencies).items())
    return Lock({}, {"python": "3.12.1", "glibc": "2.41"}, lists)


def listings(lock):
    return {group.name: group.listing for group in wheel_groups(lock)}


def test_large_wheels_have_their_own_layers_below_the_groups_that_change():
    lock = lock_of({"torch": 900_000_000, "tiny": 5}, {"click": 1, "pyarrow": LARGE_WHEEL_BYTES})
    assert list(listings(lock)) == ["wheel-pyarrow", "dependencies-small", "ray", "wheel-torch", "extra-2"]


def test_a_wheel_of_middle_size_has_its_own_layer_only_among_the_users_packages():
    lock = lock_of({"transformers": 14_000_000}, {"numpy": 16_000_000})
    assert list(listings(lock)) == ["dependencies", "ray", "wheel-transformers"]


def test_an_architecture_leaves_out_a_layer_that_holds_nothing_for_it():
    lock = lock_of({"cuda": 900_000_000}, machines={"cuda": "x86_64"})
    layer = wheel_groups(lock)[-1].layer(lock, Stage("wheels"), Stage("interpreter"))
    assert (layer.name, layer.sizes, layer.absent_on) == ("wheel-cuda", {"amd64": 900_000_000}, {"arm64"})


def test_past_the_budget_the_largest_keep_their_own_layers():
    lock = lock_of({f"p{number}": LARGE_WHEEL_BYTES + number for number in range(100)})
    own = {group.entries[0].name for group in wheel_groups(lock) if group.is_large}
    assert own == {f"p{number}" for number in range(100 - MOST_LARGE_WHEELS, 100)}


@given(SIZES)
def test_every_wheel_is_in_one_layer_and_a_small_package_changes_one(sizes):
    lock = lock_of(sizes)
    grouped = [entry for group in wheel_groups(lock) for entry in group.entries]
    assert sorted(grouped, key=lambda entry: entry.name) == sorted(lock.entries(), key=lambda entry: entry.name)

    before, after = listings(lock), listings(lock_of(sizes | {"humanize": 100_000}))
    assert len(after.items() - before.items()) == 1
    assert before.keys() <= after.keys()


def test_direct_dependencies_lie_above_indirect_ones_whatever_their_size():
    names = ["big-direct", "big-indirect", "small-direct", "small-indirect"]
    lists = {
        files.EXTRA: "".join(f"{name}==1\n" for name in names),
        files.SIZES: "".join(f"amd64 {name} {LARGE_WHEEL_BYTES}\n" for name in names[:2]),
        files.DIRECT: "big-direct\nsmall-direct\n",
    }
    order = [
        entry.name
        for group in wheel_groups(files.Lock({}, {"python": "3.12.1", "glibc": "2.41"}, lists))
        for entry in group.entries
    ]
    assert order == ["big-indirect", "small-indirect", "big-direct", "small-direct"]
