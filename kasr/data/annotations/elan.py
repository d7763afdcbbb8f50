"""ELAN's annotation files. A copy is the user's own XML with tiers added, so nothing in it is lost."""

import itertools
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kasr.data.annotations.tiers import DRAFT_PREFIX, WORDS_PREFIX, Segment, Tier
from kasr.errors import DataError

_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
#: The order that the schema gives the first kinds of element.
_ORDER = ("LICENSE", "HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE", "CONSTRAINT")


class Elan:
    def __init__(self, root: Element) -> None:
        self._root = root

    @classmethod
    def parse(cls, content: bytes, origin: object) -> Self:
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise DataError(f"{origin}: this defines XML entities, which ELAN never does. Save it again in ELAN.")
        try:
            root = ElementTree.fromstring(
                content, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
            )
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(f"{origin}: this is not valid XML ({error}). Save it again in ELAN.") from error
        if root.tag != "ANNOTATION_DOCUMENT":
            raise DataError(f"{origin}: this is XML, but not an ELAN file. Save it from ELAN as .eaf.")
        return cls(root)

    @classmethod
    def new(cls) -> Self:
        date, schema = datetime.now(UTC).isoformat(timespec="seconds"), "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"
        return cls(Element("ANNOTATION_DOCUMENT", {_SCHEMA: schema}, AUTHOR="", DATE=date, FORMAT="3.0", VERSION="3.0"))

    def links(self) -> list[tuple[str, float]]:
        """The paths of its media, audio first, each with the time in it where the annotations start."""
        media = sorted(
            self._root.iterfind("HEADER/MEDIA_DESCRIPTOR"), key=lambda each: "audio" not in each.get("MIME_TYPE", "")
        )
        return [
            (unquote(url).removeprefix("file://").removeprefix("file:"), int(each.get("TIME_ORIGIN") or 0) / 1000)
            for each in media
            for url in filter(None, map(each.get, ("RELATIVE_MEDIA_URL", "MEDIA_URL")))
        ]

    def tiers(self) -> list[Tier]:
        """An annotation with no times of its own is joined with its neighbours, up to the times that there are."""
        slots = {each.get("TIME_SLOT_ID"): each.get("TIME_VALUE") for each in self._root.iterfind("TIME_ORDER/*")}
        annotations = {each.get("ANNOTATION_ID"): each for each in self._root.iterfind("TIER/ANNOTATION/*")}
        elements = {each.get("TIER_ID", ""): each for each in self._root.iterfind("TIER")}

        def aligned(annotation: Element) -> Element:
            for _ in range(len(elements)):
                annotation = annotations.get(annotation.get("ANNOTATION_REF"), annotation)
            return annotation

        def segments(tier: Element) -> Iterator[Segment]:
            start, texts = None, list[str]()
            for parent, group in itertools.groupby(tier.iterfind("ANNOTATION/*[@ANNOTATION_ID]"), aligned):
                first, last = (slots[parent.attrib[f"TIME_SLOT_REF{side}"]] for side in (1, 2))
                start, texts = (first, []) if first is not None else (start, texts)
                texts += (each.findtext("ANNOTATION_VALUE") or "" for each in group)
                if start is not None and last is not None:
                    yield Segment(int(start) / 1000, int(last) / 1000, " ".join(" ".join(texts).split()))

        def speaker(name: str) -> str | None:
            for _ in range(len(elements)):
                if found := elements[name].get("PARTICIPANT") or name.partition("@")[2]:
                    return found
                name = elements[name].get("PARENT_REF", name)
            return None

        return [Tier(name, sorted(segments(each)), speaker(name)) for name, each in elements.items()]

    def link(self, media: Path, folder: Path, origin: float = 0.0) -> None:
        """Makes the recording the first of its media, for a file that is saved in `folder`."""
        header, relative = (
            self._child("HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds"),
            os.path.relpath(media, folder),
        )
        urls = {"MEDIA_URL": media.absolute().as_uri(), "RELATIVE_MEDIA_URL": "./" + quote(Path(relative).as_posix())}
        descriptors = header.findall("MEDIA_DESCRIPTOR")
        same = [each for each in descriptors if unquote(each.get("MEDIA_URL", "")).rpartition("/")[2] == media.name]
        if same or len(descriptors) == 1:  # That one link is stale.
            (same or descriptors)[0].attrib |= urls
        else:
            kind = "audio/x-wav" if media.suffix.lower() == ".wav" else "audio/*"
            header.insert(0, Element("MEDIA_DESCRIPTOR", urls, MIME_TYPE=kind, TIME_ORIGIN=str(round(1000 * origin))))

    def add(self, tier: Tier) -> None:
        """Adds the tier, and one of its words that depends on it."""
        self._child("LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="kasr", TIME_ALIGNABLE="true")
        self._child(
            "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="kasr words", TIME_ALIGNABLE="true", CONSTRAINTS="Included_In"
        )
        self._child("CONSTRAINT", STEREOTYPE="Included_In", DESCRIPTION="Within the parent's interval, with gaps")
        speaker, words = (
            {"PARTICIPANT": tier.speaker} if tier.speaker else {},
            tier.name.replace(DRAFT_PREFIX, WORDS_PREFIX, 1),
        )
        self._fill(self._child("TIER", TIER_ID=tier.name, LINGUISTIC_TYPE_REF="kasr", **speaker), tier.segments)
        child = self._child("TIER", TIER_ID=words, LINGUISTIC_TYPE_REF="kasr words", PARENT_REF=tier.name, **speaker)
        self._fill(child, list(itertools.chain(*tier.words)))

    def text(self) -> str:
        ElementTree.indent(self._root, "    ")
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(self._root, "unicode")}\n'

    def _fill(self, tier: Element, segments: Sequence[Segment]) -> None:
        order = self._child("TIME_ORDER")
        slot, number = self._last_number("TIME_SLOT_ID"), self._last_number("ANNOTATION_ID")
        for start, end, text in segments:
            slot, number = slot + 2, number + 1
            references = {"TIME_SLOT_REF1": f"ts{slot - 1}", "TIME_SLOT_REF2": f"ts{slot}"}
            for name, seconds in zip(references.values(), (start, end), strict=True):
                SubElement(order, "TIME_SLOT", TIME_SLOT_ID=name, TIME_VALUE=str(round(1000 * seconds)))
            annotation = SubElement(
                SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION", references, ANNOTATION_ID=f"a{number}"
            )
            SubElement(annotation, "ANNOTATION_VALUE").text = text
        for counter in self._root.iterfind("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']"):
            counter.text = str(number)

    def _last_number(self, key: str) -> int:
        names = (each.attrib[key] for each in self._root.iterfind(f".//*[@{key}]"))
        return max((int("".join(filter(str.isdecimal, name))[-18:] or 0) for name in names), default=0)

    def _child(self, tag: str, **attributes: Any) -> Element:
        """The element with this tag and this first attribute. If there is none, it is added in its place."""
        wanted = list(attributes.items())[: tag != "HEADER"]
        for each in self._root.iterfind(tag):
            if each.attrib.items() >= {*wanted}:
                return each
        before = [index for index, each in enumerate(self._root, 1) if each.tag in _ORDER[: _ORDER.index(tag) + 1]]
        self._root.insert(max(before, default=0), element := Element(tag, attributes))
        return element
