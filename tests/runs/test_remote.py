"""Data, runs and exports in an S3 server that the tests start on loopback."""

import json
import logging
import shutil
import sys
import tarfile
import types
from pathlib import Path

import keras
import numpy as np
import pytest
import s3fs
import soundfile
from botocore.exceptions import ClientError
from moto.server import ThreadedMotoServer
from support import FROZEN, assert_same_weights, cli, saved_weights, stop_at, write_recipe

import kasr
from kasr.data import Audio, scanning
from kasr.data.audio import read_audio, read_blocks
from kasr.data.checking import check_data
from kasr.errors import KasrError, StoreError, UsageError
from kasr.io import remote, storage, transfers
from kasr.io.remote import Url
from kasr.recipe import load_recipe
from kasr.runs import model_folder, staging
from kasr.runs.staging import StagedRun


@pytest.fixture(scope="module")
def store(tones):
    """A client of the test's own. The address and the keys are set before there is any."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            patch.setenv(name, address)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            patch.setenv(name, "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("AWS_PROFILE", raising=False)
        client = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
        client.mkdir("bucket")
        client.put(f"{tones.parent}/", "bucket/tones", recursive=True)
        yield client
    server.stop()


@pytest.fixture(autouse=True)
def new_machine(store, tmp_path, monkeypatch):
    def move(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))

    move("first")
    return move


@pytest.fixture
def outage(monkeypatch):
    """A list; while it holds something, every request fails."""
    down, call = [], s3fs.S3FileSystem._call_s3

    async def failing(self, *args, **kwargs):
        if down:
            raise ConnectionError("no route")
        return await call(self, *args, **kwargs)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", failing)
    return down


def test_every_layout_gives_the_local_result(store, tones):
    rows = [line.split(",") for line in tones.read_text().split()[1:]]
    with tarfile.open("shard-0.tar", "w") as tar:
        for name, text in rows:
            Path(name).with_suffix(".txt").write_text(text)
            tar.add(Path(name).with_suffix(".txt"))
            tar.add(tones.with_name(name), name)
            store.pipe({f"bucket/pairs/{name}": tones.with_name(name).read_bytes(), f"bucket/pairs/{name}.txt": b"ab"})
    store.put_file("shard-0.tar", "bucket/shards/shard-0.tar")
    store.pipe("bucket/kaldi/wav.scp", "".join(f"{name} ../tones/{name}\n" for name, _ in rows).encode())
    store.pipe("bucket/kaldi/text", "".join(f"{name} {text}\n" for name, text in rows).encode())
    Path("local.csv").write_text("".join(f"s3://bucket/tones/{name},{text}\n" for name, text in rows))
    expected = check_data(str(tones))
    for source in ("tones/tones.csv", "shards", "shards/shard-{0..0}.tar", "pairs/", "kaldi:all"):
        assert check_data(f"s3://bucket/{source}") == expected
    assert check_data("local.csv") == expected
    cli("init", "s3://bucket/tones/tones.csv")
    assert load_recipe("tones.yaml").data.train == ("s3://bucket/tones/tones.csv",)


def test_a_changed_object_is_noticed_and_an_outage_is_no_bad_row(store, tones, outage, monkeypatch):
    store.copy("bucket/tones/", "bucket/changing", recursive=True)
    source, decoded, scan = "s3://bucket/changing/tones.csv", [], scanning.scan
    assert check_data(source).problems == []
    monkeypatch.setattr(scanning, "scan", lambda audio: decoded.append(audio.name) or scan(audio))
    store.pipe("bucket/changing/7.wav", tones.with_name("7.wav").read_bytes()[:999])
    store.rm("bucket/changing/1.wav")
    missing, cut = check_data(source).problems
    assert (missing.file, missing.line, cut.line, sorted(decoded)) == (source, 3, 9, ["1.wav", "7.wav"])
    assert "no such audio" in missing.message and "truncated" in cut.message
    outage.append(True)
    assert "the store failed (no route)" in cli("check", source, status=1).stderr


def test_a_segment_is_fetched_alone_and_a_broken_read_is_not_taken_for_the_end(store, outage):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 2_000_000).astype(np.float32)
    soundfile.write("long.wav", samples, 16000, "FLOAT")
    store.put_file("long.wav", "bucket/long.wav")
    url = Url("s3://bucket/long.wav")
    np.testing.assert_array_equal(read_audio(Audio(url, 100, 2), 16000), samples[1_600_000:1_632_000])
    _, _, blocks = read_blocks(Audio(url), 10)
    outage.append(True)
    with pytest.raises(StoreError, match="no route"):
        list(blocks)


def test_training_waits_for_a_clip(tones, outage, monkeypatch, capsys):
    outage.append(True)
    monkeypatch.setattr("kasr.data.audio.time", types.SimpleNamespace(sleep=lambda seconds: outage.clear()))
    found = read_audio(Audio(Url("s3://bucket/tones/0.wav")), 16000)
    np.testing.assert_array_equal(found, soundfile.read(tones.with_name("0.wav"))[0])
    assert capsys.readouterr().err.count("Trying again") == 1


def test_a_missing_back_end_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)  # so that no client can be made
    with pytest.raises(UsageError, match="pip install gcsfs"):
        remote.locate("gs://bucket/m.csv").is_file()


@pytest.mark.slow
def test_a_run_outlasts_an_outage_and_resumes_elsewhere_to_the_bit(store, outage, new_machine, monkeypatch, capsys):
    data, url = dict.fromkeys(("train", "dev", "test"), "s3://bucket/tones/tones.csv"), "s3://bucket/runs/toy"
    recipe = write_recipe(Path("r.yaml"), "", data=data | {"cache": "memory"})
    options = {"train.checkpoint_steps": 1, "train.eval_steps": 6}
    monkeypatch.setattr("kasr.callbacks.publishing.RETRY_SECONDS", 0)

    def cut_off(batch, logs):
        outage[:] = [True] * (job.model.step < 3)

    job = kasr.build(recipe, options, out=url)
    job.fit([keras.callbacks.LambdaCallback(on_train_batch_end=cut_off), stop_at(3)])
    assert "The upload failed" in capsys.readouterr().err
    store.pipe("bucket/runs/toy/checkpoints/step-000000005/model.weights.h5", b"an upload that was cut short")

    new_machine("second")
    assert f"Model: {url}/best" in cli("train", recipe, *(f"{k}={v}" for k, v in options.items()), "--out", url).stdout
    steps = [Path(name).name for name in store.glob("bucket/runs/toy/checkpoints/step-*")]
    assert steps == ["step-000000005", "step-000000006"]
    with pytest.raises(KasrError, match="another `kasr train`"):
        job.run.upload()

    new_machine("third")
    assert json.loads(store.cat("bucket/runs/toy/run.json"))["finished"]
    unbroken = kasr.train(recipe, options, out="local")
    assert_same_weights(saved_weights(kasr.load(f"{url}/last").folder), saved_weights("local/last"))
    assert json.loads(cli("evaluate", url, "--json").stdout)["cer"] == unbroken.scores["cer"]

    StagedRun.open(Url(url)).move_aside()
    assert not store.exists("bucket/runs/toy")
    assert store.exists("bucket/runs/toy.old-1/best/kasr.json")


def test_a_marker_is_away_while_its_folder_changes_and_old_checkpoints_go_last(monkeypatch):
    for name in ("run.json", "best/kasr.json", "best/w", "checkpoints/2/kasr.json", "checkpoints/2/w"):
        storage.write_text(Path("run", name), "")
    calls = []
    monkeypatch.setattr(transfers, "put", lambda file, url: calls.append(f"+{url.text[9:]}"))
    monkeypatch.setattr(transfers, "remove", lambda url: calls.append(f"-{url.text[9:]}"))
    stale = ["checkpoints/1/a", "checkpoints/1/kasr.json", "best/lm"]
    staging.upload(Path("run"), Url("s3://b/r"), transfers.files_in(Path("run")), stale)
    assert calls == [
        *("-checkpoints/2/kasr.json", "+checkpoints/2/w", "+checkpoints/2/kasr.json"),
        *("-best/kasr.json", "-best/lm", "+best/w", "+best/kasr.json"),
        *("+run.json", "-checkpoints/1/kasr.json", "-checkpoints/1/a"),
    ]


def test_an_export_goes_to_a_url_and_is_used_from_there(store, recipe):
    frozen, url = FROZEN / "format-1/conformer", "s3://bucket/exports/tiny"
    expected = json.loads((frozen / "expected.json").read_text())["text"]
    store.put_file(frozen / "clip.wav", "bucket/exports/clip.wav")
    with staging.publishing(Url(url), packed=False) as folder:
        shutil.copytree(frozen / "export", folder)
    assert cli("transcribe", url, "s3://bucket/exports/clip.wav").stdout == f"{expected}\n"

    store.put(f"{frozen / 'model'}/", "bucket/model", recursive=True)
    start = load_recipe(recipe, {"init.from": "s3://bucket/model"}).init.source
    assert_same_weights(saved_weights(model_folder(start)), saved_weights(frozen / "model"))
    assert "holds" in cli("export", "s3://bucket/model", "--tflite", "--out", "s3://bucket/tones", status=2).stderr
    assert "is not a run" in cli("train", recipe, "--out", "s3://bucket/tones", status=2).stderr
    assert "Give a local path" in cli("evaluate", url, "--out", "s3://bucket/scores.json", status=2).stderr
    assert not Path("s3:").exists()


def test_a_refusal_is_no_outage(monkeypatch, capsys):
    async def forbidden(self, *args, **kwargs):
        raise s3fs.errors.translate_boto_error(ClientError({"Error": {"Code": "403", "Message": "Forbidden"}}, "Head"))

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", forbidden)
    with pytest.raises(StoreError, match=r"the store refused \(Forbidden\)"):
        read_audio(Audio(Url("s3://bucket/tones/0.wav")), 16000)
    assert "Trying again" not in capsys.readouterr().err
