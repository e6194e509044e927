"""A real S3 server and a real Spark cluster, on loopback only. The Spark benchmark uses them too."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pyarrow.fs

ROOT = Path(__file__).resolve().parents[2]
WEED_ADVICE = "an S3 server: micromamba create -y -p .cache/tools -c conda-forge seaweedfs"
KEY, SECRET, REGION = "test-key", "test-secret", "us-east-1"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
# On a few rows, compiling and planning again take Spark longer than running.
FOR_FEW_ROWS = {
    "sql.shuffle.partitions": 2,
    "sql.codegen.wholeStage": "false",
    "sql.codegen.factoryMode": "NO_CODEGEN",
    "sql.adaptive.enabled": "false",
    "sql.autoBroadcastJoinThreshold": -1,
    "sql.ui.explainMode": "simple",
}


def find_weed():
    return shutil.which("weed") or shutil.which("weed", path=ROOT / ".cache/tools/bin")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Server:
    def __init__(self, command, log, environment=None):
        self.log = log
        with open(log, "ab") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=file, stderr=file, cwd=log.parent, env=os.environ | (environment or {})
            )

    def wait_for(self, attempt):
        deadline = time.monotonic() + 240
        while True:
            try:
                return attempt()
            except OSError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.close()
                    raise RuntimeError(f"the server did not start:\n{self.log.read_text()[-3000:]}") from None
                time.sleep(0.2)

    def wait_for_port(self, port):
        self.wait_for(lambda: socket.create_connection(("127.0.0.1", port), 1).close())

    def close(self):
        self.process.kill()
        self.process.wait()


class S3(Server):
    """SeaweedFS with one bucket. `environment` is all that a client needs."""

    def __init__(self, folder):
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        identity["actions"] = ["Admin", "Read", "Write", "List"]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        command = [find_weed(), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-s3.iam=false"]
        command += ["-master.telemetry=false", "-master.peers=none", "-volume.max=64", "-master.volumeSizeLimitMB=1000"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        super().__init__([*command, *(f"-{name}={port}" for name, port in ports.items())], folder / "weed.log")
        self.environment = {**CREDENTIALS, "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports['s3.port']}"}
        self.wait_for_port(ports["s3.port"])
        client = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=self.environment["AWS_ENDPOINT_URL_S3"],
            allow_bucket_creation=True,
        )
        self.wait_for(lambda: client.create_dir("fleet"))
        self.wait_for(lambda: _write(client, "fleet/ready"))

    def new_location(self):
        return f"s3://fleet/{uuid.uuid4().hex}/stalls"


def _write(client, path):
    with client.open_output_stream(path) as file:
        file.write(b"ready")


def _spark(folder, name, *arguments, environment=None):
    import pyspark

    home = Path(pyspark.__file__).parent
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        **(environment or {}),
    }
    return Server([home / "bin/spark-class", *arguments], folder / f"{name}.log", environment)


@contextlib.contextmanager
def spark_cluster(folder, workers, memory):
    """The address of a standalone master with workers of one core each."""
    port, *pages = free_ports(2 + workers)
    address, deploy = f"spark://127.0.0.1:{port}", "org.apache.spark.deploy"
    with contextlib.ExitStack() as servers:
        options = ["--host", "127.0.0.1", "--port", port, "--webui-port", pages.pop()]
        no_rest = {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        master = _spark(folder, "master", f"{deploy}.master.Master", *options, environment=no_rest)
        servers.callback(master.close)
        master.wait_for_port(port)
        for page in pages:
            options = ["--host", "127.0.0.1", "--webui-port", page, "--cores", 1, "--memory", memory]
            options += ["--work-dir", folder / f"work-{page}", address]
            worker = _spark(folder, f"worker-{page}", f"{deploy}.worker.Worker", *options)
            servers.callback(worker.process.wait)
            servers.callback(worker.process.terminate)  # which lets it stop its executor
            worker.wait_for_port(page)
        yield address


@contextlib.contextmanager
def spark_connect(folder):
    """The address of a Spark Connect server."""
    [port] = free_ports(1)
    settings = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port, "ui.enabled": "false"}
    options = [
        text for name, value in (settings | FOR_FEW_ROWS).items() for text in ("--conf", f"spark.{name}={value}")
    ]
    options += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    server = _spark(folder, "connect", "org.apache.spark.deploy.SparkSubmit", "--master", "local[2]", *options)
    with contextlib.closing(server):
        server.wait_for_port(port)
        yield f"sc://127.0.0.1:{port}"
