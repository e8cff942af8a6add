"""Uploads and resumes against SeaweedFS, which checks signatures, read back with boto3."""

import contextlib
import hashlib
import json
import os
import random
import re
import subprocess
import threading
from pathlib import Path

import boto3
import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.exceptions
import pytest
import servers
from binding import BUILD

WEED = BUILD / "peers" / "seaweedfs" / "bin" / "weed"
KEY, SECRET = "tester", "made+up/for-this-test"
MIB = 1 << 20
POINTER = "latest-rank0.safetensors.symlink"
CONFIG = {
    "threads": 1,
    "model": {"type": "MLP", "inputs": 10, "hidden": [16], "outputs": 10, "dropout": 0.1},
    "train": {"dataset": {"type": "ArgmaxDataset", "size": 64}, "batch_size": 16, "shuffle": True},
    "optimizer": {"type": "AdamW"},
}


def weed_command(folder, s3_port):
    identity = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {s3_port}
    while len(ports) < 8:
        ports.add(servers.free_port())
    names = ["master.port", "volume.port", "filer.port"]
    names += [f"{name}.grpc" for name in [*names, "s3.port"]]
    options = {
        **dict(zip(names, ports - {s3_port}, strict=True)),
        "dir": folder,
        "ip": servers.HOST,
        "ip.bind": servers.HOST,
        "master.telemetry": "false",
        "master.electionTimeout": "100ms",
        "master.heartbeatInterval": "20ms",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 4,
        "volume.minFreeSpace": "1MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.port": s3_port,
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "s3.config": folder / "s3.json",
    }
    return [WEED, "server", *(f"-{name}={value}" for name, value in options.items())]


def environment(**more):
    """Without the user's own credentials, endpoints and proxies."""
    return {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true", **more}


@pytest.fixture(scope="module", autouse=True)
def no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "S3_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not WEED.exists():
        pytest.skip("SeaweedFS is not installed")
    folder = tmp_path_factory.mktemp("weed")
    port = servers.free_port()
    # One volume is enough. Once it is made, the server holds back writes until it is 15 s old.
    variables = environment(WEED_MASTER_VOLUME_GROWTH_COPY_1="1")
    with servers.program(
        weed_command(folder, port), port, folder / "log", cwd=folder, env=variables
    ) as address:
        config = botocore.config.Config(s3={"addressing_style": "path"})
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=address,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=config,
        )

        def takes_objects():
            with contextlib.suppress(botocore.exceptions.ClientError):
                client.create_bucket(Bucket="runs")
            with contextlib.suppress(botocore.exceptions.ClientError):
                return client.put_object(Bucket="runs", Key="ready", Body=b"x")

        servers.wait_until(takes_objects)
        yield client
    for socket in re.findall(
        r"listening on Unix socket (/tmp/seaweedfs-\S+)", (folder / "log").read_text()
    ):
        Path(socket).unlink(missing_ok=True)


def access(endpoint, **more):
    return {"endpoint": endpoint, "access_key_id": KEY, "secret_access_key": SECRET, **more}


def read(s3, key):
    return s3.get_object(Bucket="runs", Key=key)["Body"].read()


def names_in(s3, prefix):
    found = s3.list_objects_v2(Bucket="runs", Prefix=prefix).get("Contents", [])
    return sorted(entry["Key"].removeprefix(prefix) for entry in found)


def random_file(folder, size):
    (folder / "source").write_bytes(random.Random(size).randbytes(size))
    return folder / "source"


@pytest.mark.parametrize(
    ("key", "size"),
    [
        ("empty", 0),
        ("a b+c/é日本 😀", 70001),
        ("&=?#%20'\"<>;*~", 64),
        ("one", 5 * MIB),
        ("three +é", 10 * MIB + 1),
    ],
)
def test_files_go_both_ways(tk, s3, tmp_path, key, size):
    source = random_file(tmp_path, size)
    desc = access(s3.meta.endpoint_url, part_size=5 * MIB)
    tk.upload_file(source, f"s3://runs/up/{key}", **desc)
    assert read(s3, f"up/{key}") == source.read_bytes()
    assert s3.head_object(Bucket="runs", Key=f"up/{key}")["ETag"].endswith('-3"') == (
        size > 5 * MIB
    )
    s3.put_object(Bucket="runs", Key=f"down/{key}", Body=source.read_bytes())
    tk.download_file(f"s3://runs/down/{key}", tmp_path / "copy", **desc)
    assert (tmp_path / "copy").read_bytes() == source.read_bytes()


def test_a_wrong_secret_is_refused(tk, s3, tmp_path):
    desc = access(s3.meta.endpoint_url, secret_access_key=SECRET + "x")
    with pytest.raises(RuntimeError, match=r"403 \(SignatureDoesNotMatch\)") as error:
        tk.upload_file(random_file(tmp_path, 9), "s3://runs/wrong/file", **desc)
    assert SECRET not in str(error.value)
    assert names_in(s3, "wrong/") == []


def test_a_session_token_is_signed_as_botocore_signs_it(tk, tmp_path):
    seen = []
    source = random_file(tmp_path, 1000)
    with servers.serving(lambda request: (seen.append(request), request.answer(200))) as address:
        tk.upload_file(
            source,
            "s3://runs/a b+é\\//../c",
            **access(address, session_token="t/+=", region="eu-west-3"),
        )
    (sent,) = seen
    headers = {name: value for name, value in sent.headers.items() if name.startswith("x-amz")}
    assert headers["x-amz-security-token"] == "t/+="
    assert headers["x-amz-content-sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    request = botocore.awsrequest.AWSRequest("PUT", address + sent.path, headers)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = botocore.auth.S3SigV4Auth(
        botocore.credentials.Credentials(KEY, SECRET), "s3", "eu-west-3"
    )
    summary = signer.string_to_sign(request, signer.canonical_request(request))
    assert sent.headers["Authorization"].endswith("Signature=" + signer.signature(summary, request))


@pytest.mark.parametrize("faults", [1, 2])
def test_a_part_is_tried_again_or_the_upload_is_aborted(tk, s3, tmp_path, faults):
    paths = []

    def flaky(request):
        paths.append(request.path)
        if "partNumber=2" in request.path and paths.count(request.path) <= faults:
            request.answer(500)
        else:
            request.answer(*request.ask(s3.meta.endpoint_url))

    source = random_file(tmp_path, 5 * MIB + 1)
    outcome = pytest.raises(RuntimeError, match="500") if faults == 2 else contextlib.nullcontext()
    with servers.serving(flaky) as address, outcome:
        tk.upload_file(
            source,
            f"s3://runs/flaky{faults}/file",
            **access(address, part_size=5 * MIB, num_attempts=2),
        )
    assert sum("partNumber=1" in path for path in paths) == 1
    assert not s3.list_multipart_uploads(Bucket="runs").get("Uploads")
    assert names_in(s3, f"flaky{faults}/") == ["file"] * (faults == 1)
    assert faults == 2 or read(s3, "flaky1/file") == source.read_bytes()


def run(command, endpoint, **variables):
    variables = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        **variables,
    }
    done = subprocess.run(
        command,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert SECRET not in done.stdout + done.stderr
    return done


def train(folder, prefix, batches, resumes=True, **uploader):
    """The command for a run that saves after each batch, and keeps one checkpoint."""
    saver = {
        "type": "CheckpointSaver",
        "interval": "1ba",
        "filename": "ba{batch}",
        "keep": 1,
        "auto_resume": resumes,
    }
    logger = {"type": "RemoteUploaderDownloader", "bucket_uri": f"s3://runs/{prefix}", **uploader}
    config = {**CONFIG, "duration": f"{batches}ba", "callbacks": [saver], "loggers": [logger]}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return [BUILD / "train", folder / "config.json", "--output_dir", folder / "run"]


def weights(folder):
    return (folder / "run" / "model.safetensors").read_bytes()


def test_an_empty_machine_resumes_to_the_unbroken_weights(s3, tmp_path):
    address = s3.meta.endpoint_url
    assert run(train(tmp_path / "whole", "whole", 7), address).returncode == 0
    assert run(train(tmp_path / "first", "a b+é&", 3), address).returncode == 0
    second = run(train(tmp_path / "second", "a b+é&", 7, num_concurrent_uploads=3), address)
    assert "at batch 3" in second.stderr
    assert weights(tmp_path / "second") == weights(tmp_path / "whole")
    assert read(s3, f"a b+é&/run/checkpoints/{POINTER}") == b"ba7"
    assert (
        read(s3, "a b+é&/run/checkpoints/ba7")
        == (tmp_path / "second/run/checkpoints/ba7").read_bytes()
    )
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


def test_the_flag_uploads_and_resumes(s3, tmp_path):
    def quickstart(machine, steps):
        flags = [
            "--output_dir",
            tmp_path / machine / "run",
            "--max_steps",
            str(steps),
            "--threads",
            "1",
        ]
        return run(
            [BUILD / "quickstart", *flags, "--bucket_uri", "s3://runs/flag"], s3.meta.endpoint_url
        )

    assert quickstart("first", 3).returncode == 0
    assert "at batch 3" in quickstart("second", 5).stderr
    assert b"-ba5-" in read(s3, f"flag/run/checkpoints/{POINTER}")


def test_a_bucket_out_of_reach_does_not_start_the_run_over(s3, tmp_path):
    command = train(tmp_path, "any", 2, num_attempts=1)
    with servers.dead_address() as address:
        outcomes = {"takes no connection": run(command, address)}
    address = s3.meta.endpoint_url
    outcomes["SignatureDoesNotMatch"] = run(command, address, AWS_SECRET_ACCESS_KEY="wrong")
    outcomes["NoSuchBucket"] = run(train(tmp_path, "", 2, bucket_uri="s3://absent"), address)
    for words, done in outcomes.items():
        assert done.returncode == 1
        assert words in done.stderr
        assert "to start afresh" in done.stderr
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_the_pointer_moves_only_forward_and_only_to_whole_checkpoints(s3, tmp_path):
    pointed = []
    overtaken = threading.Event()

    def first_is_slow(request):
        if request.path.endswith("/ba1"):
            overtaken.wait(60)
        if request.path.endswith(POINTER):
            name = request.body.decode()
            pointed.append((name, name in names_in(s3, "order/run/checkpoints/")))
        request.answer(*request.ask(s3.meta.endpoint_url))
        if request.path.endswith(POINTER) and request.body == b"ba6":
            overtaken.set()

    with servers.serving(first_is_slow) as address:
        assert run(train(tmp_path, "order", 6, num_concurrent_uploads=3), address).returncode == 0
    assert pointed == sorted(pointed)
    assert pointed[-1] == ("ba6", True)
    assert all(is_whole and name != "ba1" for name, is_whole in pointed)
    assert len(names_in(s3, "order/run/checkpoints/")) == 7


@pytest.mark.parametrize("fault", ["down", "hangs", "429", "500", "no curl"])
def test_trouble_warns_once_and_the_next_run_sends_all(s3, tmp_path, fault):
    def faulty(request):
        return request.hang() if fault == "hangs" else request.answer(int(fault))

    command = train(tmp_path, fault, 3, resumes=False, num_attempts=1, shutdown_timeout=0.3)
    with servers.dead_address() if fault == "down" else servers.serving(faulty) as address:
        done = run(command, address, **({"PATH": str(tmp_path)} if fault == "no curl" else {}))
    assert done.returncode == 0
    assert done.stderr.count("warning") == 1
    assert not (tmp_path / "run/checkpoints/ba1").exists()
    assert "warning" not in run(train(tmp_path, fault, 3), s3.meta.endpoint_url).stderr
    assert names_in(s3, f"{fault}/run/checkpoints/") == ["ba1", "ba2", "ba3", POINTER]
    assert read(s3, f"{fault}/run/checkpoints/{POINTER}") == b"ba3"
