"""NeMo's tarred sets: tars of audio alone, and a manifest that names their members."""

import functools
import re
from collections.abc import Iterator

from kasr.data.formats.webdataset import audio_members
from kasr.data.manifests import speech_records
from kasr.data.records import Audio, Problem, Record
from kasr.data.tables import Row, Table

MANIFEST = "tarred_audio_manifest.json"


def read_tarred(table: Table, needs_text: bool) -> Iterator[Record | Problem] | None:
    """None unless the rows have a `shard_id`, and the tars lie beside the manifest or its `sharded_manifests`."""
    if "shard_id" not in table.json_keys:
        return None
    folder = table.path.parent.parent if table.path.parent.name == "sharded_manifests" else table.path.parent
    members = functools.cache(lambda tar: audio_members(tar) if tar.is_file() else {})

    def find(name: str, row: Row) -> Audio:
        tar = folder / f"audio_{row.get('shard_id')}.tar"
        # Further segments of one recording are listed as NAME-sub1.wav and so on, and are not packed again.
        if member := members(tar).get(name) or members(tar).get(re.sub(r"-sub\d+(?=\.\w+$)", "", name)):
            return Audio(tar, member=member)
        raise ValueError(f"{name} is not in {tar}. Put the set's tars beside its manifest.")

    packed = table.path.name == MANIFEST or folder != table.path.parent or (folder / "audio_0.tar").is_file()
    return speech_records(table, needs_text, find) if packed else None
