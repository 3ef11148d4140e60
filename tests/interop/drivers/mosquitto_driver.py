"""Drives mosquitto_sub, and a mosquitto_pub for each message; ../README.md describes the lines."""

import subprocess
import threading
from urllib.parse import urlsplit

from lines import emit, main, requests

LOGIN_FLAGS = {"ca": "--cafile", "certificate": "--cert", "key": "--key", "account": "-u", "password": "-P"}


def report(output):
    for line in output:
        if line.startswith("Subscribed"):
            emit(ready=False)
        elif line.startswith("message|"):
            _, topic, payload, pairs = line.removesuffix("\n").split("|")
            properties = dict(pair.split(":", 1) for pair in pairs.split())
            emit(message={"topic": topic, "payload": payload, "properties": properties})


def connect(urls, version, filters, qos, client_id="", login=None):
    url = urlsplit(urls[0])
    common = ["-h", url.hostname, "-p", str(url.port), "-V", "5" if version == 5 else "311"]
    common += [word for name, value in (login or {}).items() for word in (LOGIN_FLAGS[name], value)]
    if filters:
        # Only its debugging output tells when it has subscribed.
        command = ["stdbuf", "-oL", "mosquitto_sub", *common, "-d", "-q", str(qos), "-F", "message|%t|%p|%P"]
        command += [word for each in filters for word in ("-t", each)]
        command += ["-c", "-i", client_id] if client_id else []
        subscriber = subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8")
        threading.Thread(target=report, args=[subscriber.stdout]).start()
    else:
        emit(ready=False)
    for message in requests():
        command = ["mosquitto_pub", *common, "-t", message["topic"], "-m", message["payload"]]
        command += ["-q", str(message["qos"]), *(["-r"] if message["retain"] else [])]
        for pair in message["properties"].items():
            command += ["-D", "publish", "user-property", *pair]
        subprocess.run(command, check=True)
        emit(sent=1)
    if filters:
        subscriber.terminate()
        subscriber.wait()


main(connect=connect)
