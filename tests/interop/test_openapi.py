"""Schemathesis compares a server's answers with the OpenAPI document that it serves."""

import subprocess
import sys
from pathlib import Path

from harness.server import Server

TIMEOUT_SECONDS = 600


def test_the_server_conforms_to_its_document(tmp_path):
    with Server(tmp_path) as server:
        server.ask("POST", "/v1/topics", {"name": "orders"})
        held = {"value": "later", "id": "later", "delay_ms": 3_600_000}
        server.ask("POST", "/v1/topics/orders/batches", {"messages": [{"value": "hello"}, held]})
        login = "Bearer " + server.ask("POST", "/v1/accounts", {"name": "admin"})["secret"]
        assert server.call("POST", "/v1/accounts", {"name": "billing"}, {"Authorization": login})[0] == 201

        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("--config-file", Path(__file__).with_name("schemathesis.toml")),
            *("run", f"http://{server.http}/v1/openapi.json", "--header", f"Authorization: {login}"),
        ]
        subprocess.run(command, cwd=tmp_path, env={"no_proxy": "*"}, timeout=TIMEOUT_SECONDS, check=True)
