"""Stand-ins for W&B that a test reaches in a particular way."""

import datetime
import ipaddress
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from integration_tests.wandb_standin import StandIn


def write_settings(file, **settings):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("[default]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))


class WithTls(StandIn):
    """Its certificate is its own authority, and is written to `certificate`."""

    def __init__(self, certificate):
        super().__init__()
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string("CN=stand-in")
        yesterday = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
        signed = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(7)
            .not_valid_before(yesterday)
            .not_valid_after(yesterday + datetime.timedelta(days=3))
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        key_file = certificate.with_suffix(".key")
        certificate.write_bytes(signed.public_bytes(pem))
        key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key_file)
        self.http.socket = context.wrap_socket(self.http.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.http.server_port}"


class WithStore(StandIn):
    """Its files lie on another server, `store`, which answers from the same runs."""

    def __init__(self, store):
        super().__init__()
        self.store = store
        store.runs = self.runs
        store.later = self.later

    def file_url(self, run, name):
        return self.store.file_url(run, name)
