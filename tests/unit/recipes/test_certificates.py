"""The files under `ca_certificates`, as users save them, and the audit of an image that should trust them."""

import json
import ssl
from dataclasses import replace

import pytest

from buildkit import lock, recipes
from buildkit.checks.audit.certificates import ca_certificates
from buildkit.errors import BadInput
from buildkit.recipes.ray import certificates
from buildkit.recipes.ray.certificates import BUNDLE, LISTING, PYTHONS_BUNDLE, VARIABLES
from buildkit.state.project import Project
from tests.support import images
from tests.support.certificates import issue
from tests.support.tools import locked_project, run


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authorities")
    return issue(folder, "one"), issue(folder, "two")


@pytest.fixture
def pem(made):
    return made[0].certificate.read_text()


def read(tmp_path, content):
    (tmp_path / "ca.crt").write_bytes(content.encode() if isinstance(content, str) else content)
    return certificates.read(tmp_path / "ca.crt")


def recipe_with(tmp_path, keys):
    project = Project(locked_project(tmp_path, keys))
    image = project.plan.images[0]
    return project, image, recipes.recipe_of(project, image, lock.current(project, image))


@pytest.mark.parametrize(
    "saved",
    [
        ssl.PEM_cert_to_DER_cert,
        lambda pem: pem.replace("\n", "\r\n"),
        lambda pem: pem.encode("utf-8-sig"),
        lambda pem: pem.replace("\n", "\r\n").encode("utf-16"),
        lambda pem: f"Bag Attributes\n  friendlyName: Zürich\n{pem.strip()}".encode("latin-1"),
        lambda pem: pem.replace("\n", " "),
    ],
)
def test_every_way_to_save_a_certificate_gives_the_same(tmp_path, pem, saved):
    assert read(tmp_path, saved(pem)) == [pem]


def test_a_bundle_gives_each_of_its_certificates(tmp_path, made):
    both = [each.certificate.read_text() for each in made]
    assert read(tmp_path, both[0].strip() + both[1]) == both


def test_a_private_key_is_refused_in_every_form(tmp_path, made, pem):
    key = made[0].key.read_text()
    for content in (key, pem + key, (key + pem).encode("utf-16")):
        with pytest.raises(BadInput, match="holds a private key"):
            read(tmp_path, content)
    run("openssl", "pkey", "-in", made[0].key, "-outform", "der", "-out", tmp_path / "key")
    binary = (tmp_path / "key").read_bytes()
    for content in (binary, ssl.PEM_cert_to_DER_cert(pem) + binary, ssl.DER_cert_to_PEM_cert(binary)):
        with pytest.raises(BadInput, match=r"is no certificate|is damaged"):
            read(tmp_path, content)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda pem: "", "is no certificate"),
        (lambda pem: "<html>Sign in</html>", "is no certificate"),
        (lambda pem: pem + pem[:200], r"ca.crt:\d\d: this certificate is damaged or cut short"),
        (lambda pem: pem[:100] + pem[104:], "ca.crt:1: this certificate is damaged"),
        (lambda pem: pem + pem[30:], "has lost its first line"),
        (lambda pem: pem.replace("CERTIFICATE", "CERTIFICATE REQUEST"), "holds a CERTIFICATE REQUEST"),
        (lambda pem: pem * 3000, "larger than the limit"),
    ],
)
def test_what_is_no_certificate_is_named(tmp_path, pem, saved, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, saved(pem))


@pytest.mark.parametrize("form", ["pem", "der"])
def test_the_remedy_for_a_chain_from_windows_works(tmp_path, made, pem, form):
    chain = tmp_path / "chain.p7b"
    run("openssl", "crl2pkcs7", "-nocrl", "-certfile", made[0].certificate, "-outform", form, "-out", chain)
    with pytest.raises(BadInput) as caught:
        certificates.read(chain)
    run(*caught.value.remedy.partition(": ")[2].replace("FILE", chain.name).split(), cwd=tmp_path)
    assert certificates.read(tmp_path / "ca.crt") == [pem]


def test_only_the_certificates_reach_the_builder(tmp_path, pem):
    (tmp_path / "ca.crt").write_text(f"A note that is not for the image.\n{pem}")
    *_, recipe = recipe_with(tmp_path, "  flavors: {cpu: {ca_certificates: ca.crt}}\n")
    assert json.loads(recipe.files[LISTING]) == {"ca.crt": [pem]}
    assert "certificates" in recipe.layers and not recipe.contexts


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("  ca_certificates: gone.crt\n", r"cannot read .*gone.crt, which is listed under ca_certificates"),
        ("  ca_certificates: ca.crt\n  env: {REQUESTS_CA_BUNDLE: /opt/own.pem}\n", "Remove REQUESTS_CA_BUNDLE"),
    ],
)
def test_a_matrix_that_would_not_give_the_trust_is_refused(tmp_path, pem, keys, message):
    (tmp_path / "ca.crt").write_text(pem)
    with pytest.raises(BadInput, match=message):
        recipe_with(tmp_path, keys)


@pytest.mark.parametrize(
    ("on_top", "variables", "detail"),
    [
        ({}, VARIABLES, "the system and Python trust ca.crt"),
        ({BUNDLE[1:]: "others"}, VARIABLES, "lacks a certificate of ca.crt"),
        ({PYTHONS_BUNDLE[1:]: "others"}, VARIABLES, "does not lead to"),
        ({}, VARIABLES[1:], "SSL_CERT_FILE does not name"),
    ],
)
def test_the_audit_rejects_an_image_that_has_lost_the_trust(tmp_path, pem, on_top, variables, detail):
    (tmp_path / "ca.crt").write_text(pem)
    project, image, _ = recipe_with(tmp_path, "  ca_certificates: ca.crt\n")
    layer = {BUNDLE[1:]: pem, PYTHONS_BUNDLE[1:]: images.Link(BUNDLE)}
    made = images.make(project.store, "amd64", layer, on_top, Env=[f"{name}={BUNDLE}" for name in variables])
    scanned = images.scanned(project.store, made)
    scanned.source = replace(scanned.source, planned=image)
    result = ca_certificates.run(scanned, "t", "static")
    assert detail in result.detail
    assert (result.status == "passed") == (not on_top and variables == VARIABLES)


@pytest.mark.parametrize(("is_local", "status"), [(True, "failed"), (False, "passed")])
def test_the_bundle_may_drop_an_old_root_but_no_ca_that_a_template_has_added(tmp_path, made, pem, is_local, status):
    (tmp_path / "ca.crt").write_text(pem)
    project, image, _ = recipe_with(tmp_path, "  ca_certificates: ca.crt\n")
    other, folder = made[1].certificate.read_text(), "usr/local/share" if is_local else "usr/share"
    below = {BUNDLE[1:]: other, f"{folder}/ca-certificates/lab.crt": other}
    layer = {BUNDLE[1:]: pem, PYTHONS_BUNDLE[1:]: images.Link(BUNDLE)}
    built = images.make(project.store, "amd64", below, layer, Env=[f"{name}={BUNDLE}" for name in VARIABLES])
    scanned = images.scanned(project.store, built)
    scanned.source = replace(scanned.source, planned=image)
    result = ca_certificates.run(scanned, "t", "static")
    assert (result.status, "lab.crt" in result.detail) == (status, is_local)
