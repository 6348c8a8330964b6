"""Keys as OpenSSL writes them."""

import http.client
import ssl

import pytest

from conftest import certify, openssl

POOL = "layers.a = ['unix:nothing.sock']"


@pytest.mark.parametrize(
    ("command", "marker"),
    [
        ("genrsa -traditional -out x.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("ecparam -genkey -name secp384r1 -out x.key", "BEGIN EC PARAMETERS"),
        ("genpkey -algorithm RSA -out x.key", "BEGIN PRIVATE KEY"),
        ("genpkey -algorithm ED25519 -out x.key", "BEGIN PRIVATE KEY"),
    ],
)
def test_a_key_and_its_chain_load_from_one_file_with_crlf(router, command, marker):
    openssl(router.folder, command)
    certify(router.folder)
    files = [router.folder / "x.key", router.folder / "x.crt"]
    both = "".join(file.read_text() for file in files)
    assert marker in both
    for file in files:
        file.write_text(both, newline="\r\n")

    router.start(POOL)
    context = ssl.create_default_context(cafile=files[1])
    connection = http.client.HTTPSConnection("localhost", router.https, context=context)
    connection.request("GET", "/")
    assert connection.getresponse().status == 503


@pytest.mark.parametrize("style", ["-traditional", ""])
def test_an_encrypted_key_is_an_error_that_names_the_file(router, style):
    openssl(router.folder, f"genrsa {style} -aes128 -passout pass:secret -out x.key 2048")
    router.configure(POOL)
    result = router.command("check")
    assert result.returncode == 2 and "x.key holds an encrypted key" in result.stderr
