import pytest
from support import cli

from kasr.data.sources import open_corpus, read_source
from kasr.data.splits import measure


def speakers(dataset):
    return {record.speaker for record in dataset.records}


def test_a_missing_corpus_gives_the_command_and_the_size(tmp_path, monkeypatch):
    monkeypatch.setenv("KASR_DATA", str(tmp_path))
    assert "`kasr download an4` (about 64 MB)" in cli("train", "an4_conformer", status=1).stderr
    message = cli("check", "librispeech:train-clean-100", status=1).stderr
    assert "`kasr download librispeech:train-clean-100` (about 6.3 GB)" in message
    assert "Did you mean 'test'?" in cli("check", "an4:tset", status=2).stderr


def test_the_demo_is_small_and_its_splits_share_no_voice():
    train, dev, test = (measure(read_source(f"demo:{split}", split)) for split in ("train", "dev", "test"))
    assert not train.problems + dev.problems + test.problems
    assert len(speakers(train) | speakers(dev) | speakers(test)) == sum(
        len(speakers(each)) for each in (train, dev, test)
    )
    assert sum(path.stat().st_size for path in open_corpus("demo").home().rglob("*.*")) <= 3_000_000


def test_an4(real_data):
    train, dev, test = (read_source(real_data("an4"), role) for role in ("train", "dev", "test"))
    assert len(train.records) + len(dev.records) == 948
    assert (len(speakers(train)), len(speakers(dev)), len(speakers(train) | speakers(dev))) == (66, 8, 74)
    assert (len(test.records), sum(len(record.text.split()) for record in test.records)) == (130, 773)
    assert train.records[0].text == "YES"
    assert read_source("an4:test", "test").records == read_source(f"{real_data('an4')}:test", "train").records


def test_fsdd(real_data):
    real_data("fsdd")
    splits = [read_source(f"fsdd:{split}", split).records for split in ("train", "dev", "test")]
    assert [len(records) for records in splits] == [2400, 300, 300]
    assert (splits[2][-1].id, splits[2][-1].text, splits[2][-1].speaker) == ("9_yweweler_4.wav", "nine", "yweweler")


@pytest.mark.parametrize("split", ["dev-clean", "test-other"])
def test_librispeech(real_data, split):
    folder = real_data(f"LibriSpeech/{split}")
    records = read_source(f"librispeech:{split}", "test").records
    assert {record.audio.path for record in records} == set(folder.rglob("*.flac"))
    assert read_source(folder, "train").records == records
