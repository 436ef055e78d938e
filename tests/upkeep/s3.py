"""An S3 server on loopback: SeaweedFS, or without it moto, which checks no signature."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.patience import PATIENCE_S
from tests.servers import HOST, NotInstalled, free_port

KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
BUCKET = "cold"


class S3Server:
    def __init__(self):
        if not (shutil.which("weed") or shutil.which("moto_server")):
            raise NotInstalled("no S3 server is installed: found neither SeaweedFS's `weed` nor `moto_server`")
        self.port = free_port()
        self.endpoint = f"http://{HOST}:{self.port}"

    def _command(self):
        if not shutil.which("weed"):
            return ["moto_server", "-H", HOST, "-p", str(self.port)]
        parts = ("master", "volume", "filer")
        ports = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
        return [
            *("weed", "server", f"-dir={self._folder}", f"-ip={HOST}", f"-ip.bind={HOST}", *ports),
            *("-s3", f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", f"-s3.ip.bind={HOST}"),
            *("-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-master.raftHashicorp"),
        ]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="threadkeep-server-"))
        command = self._command()
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder, env=os.environ | KEYS)
        try:
            self._make_bucket()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def _make_bucket(self):
        put = ["curl", "-sf", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3"]
        put += ["--user", ":".join(KEYS.values())]
        deadline = time.monotonic() + PATIENCE_S
        for path in (BUCKET, f"{BUCKET}/ready"):
            while subprocess.run([*put, f"{self.endpoint}/{path}"], capture_output=True).returncode:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the S3 server did not start:\n{(self._folder / 'log').read_text()}")
                time.sleep(0.1)
