"""A server with TLS and accounts."""

import os
import ssl
import subprocess

from .server import Server
from .waiting import DEADLINE_SECONDS

PASSWORD = "Correct horse, =battery"


def issue(folder, name, common_name):
    """Writes NAME.crt and NAME.key. The one named `ca` signs the others."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={common_name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    if name == "ca":
        command += ["-addext", "keyUsage=keyCertSign"]
    else:
        command += ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        command += ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


class Guarded(Server):
    """`billing` has a password and `sensor-1` a certificate. Both may use `orders.*` and `orders/#`."""

    def __init__(self, folder, *flags):
        for name in ("ca", "server", "sensor-1"):
            issue(folder, name, name)
        (folder / "password").write_text(PASSWORD)
        tls = ["--tls-cert", "server.crt", "--tls-key", "server.key", "--tls-client-ca", "ca.crt"]
        super().__init__(folder, *tls, "--admin-password-file", "password", *flags)
        self.ca = {"ca": str(folder / "ca.crt")}

    def add_accounts(self):
        grants = ["--grant", "read,write,manage:topic:orders.*", "--grant", "read:group:*"]
        grants += ["--grant", "read,write:mqtt:orders/#"]
        self.administer("account", "create", "billing", "--new-password-file", "password", *grants)
        self.administer("account", "create", "sensor-1", "--certificate", *grants)

    def administer(self, *words):
        variables = {
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "PHEME_SERVER": f"https://{self.http}",
            "PHEME_CA_FILE": "ca.crt",
            "PHEME_ACCOUNT": "admin",
            "PHEME_PASSWORD": PASSWORD,
        }
        command = [os.environ["PHEME_BINARY"], *words]
        subprocess.run(command, cwd=self.folder, env=variables, check=True, timeout=DEADLINE_SECONDS)

    def login(self, mechanism, password=PASSWORD):
        if mechanism == "certificate":
            files = {"certificate": "sensor-1.crt", "key": "sensor-1.key"}
            return self.ca | {role: str(self.folder / file) for role, file in files.items()}
        return self.ca | {"mechanism": mechanism, "account": "billing", "password": password}

    def shows_its_certificate_file(self):
        host, port = self.address.split(":")
        shown = ssl.get_server_certificate((host, int(port)), timeout=DEADLINE_SECONDS)
        return shown == (self.folder / "server.crt").read_text()
