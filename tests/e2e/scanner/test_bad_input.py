"""Unreadable content is never reported clean, and a malformed file does not affect other scans."""

import gzip
import io
import random
import struct
import zipfile
from collections.abc import Callable

import pytest

from harness import Backstop, Fleet
from scanner.office_fixtures import build_archive, build_docx, build_paragraph
from scanner.pdf_fixtures import build_pdf, build_pdf_with_attachment, build_stream, draw_text
from scanner.support import BODY, INJECTION, assert_clean, assert_found, assert_incomplete, scan_content

RANDOM_BYTES = random.Random(5).randbytes(2 << 20)
EMPTY_PDF = (
    "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    "3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
)


def build_encrypted_pdf() -> bytes:
    lock = f"<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"
    return build_pdf(extra=[lock], trailer="/Encrypt 4 0 R/ID[<0123><0123>]")


def patch_zip_directory(file: bytes, offset: int, value: bytes) -> bytes:
    """Overwrites a field of the last entry in a ZIP's directory."""
    position = file.rindex(b"PK\x01\x02") + offset
    return file[:position] + value + file[position + len(value) :]


def build_zip_bomb() -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed, packed.open("a", "w") as part:
        for _ in range(513):
            part.write(bytes(1 << 20))
    return file.getvalue()


def build_nested(wrap: Callable[[bytes], bytes], depth: int) -> bytes:
    return wrap(build_nested(wrap, depth - 1)) if depth else INJECTION.encode()


def build_corrupt_pdf() -> bytes:
    file = build_pdf(draw_text(INJECTION))
    start = file.index(b"stream\n") + 7
    end = file.index(b"\nendstream")
    return file[:start] + b"\xff" * (end - start) + file[end:]


def build_entity_bomb() -> bytes:
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    return build_docx(
        parts={"word/document.xml": f'<!DOCTYPE d [<!ENTITY e0 "ha">{entities}]><document>&e10;</document>'}
    )


UNREADABLE: dict[str, tuple[Callable[[], bytes], str]] = {
    "noise": (lambda: RANDOM_BYTES[:4000], "format is unknown"),
    "gzip": (lambda: gzip.compress(RANDOM_BYTES[:400] + INJECTION.encode()), "format is unknown"),
    "Windows-1252": (lambda: f"Señor: {BODY}".encode("cp1252"), "UTF-8"),
    "PDF with a password": (build_encrypted_pdf, "password"),
    "PDF cut short": (lambda: build_pdf(draw_text(INJECTION))[:-230], "damaged"),
    "PDF header alone": (lambda: b"%PDF-1.7\n", "damaged"),
    "PDF with a spoilt page": (build_corrupt_pdf, "page 1"),
    "PDF with an unknown filter": (
        lambda: build_pdf(draw_text(INJECTION)).replace(b"FlateDecode", b"OtherDecode"),
        "page 1",
    ),
    "PDF of too many pages": (lambda: build_pdf(*[""] * 10_001), "more than 10000 pages"),
    "PDFs nested too deep": (lambda: build_nested(build_pdf_with_attachment, 10), "more than 8 deep"),
    "DOCX cut short": (lambda: build_docx()[:-200], "damaged"),
    "old Office file": (lambda: bytes.fromhex("d0cf11e0a1b11ae1") + bytes(1000), "Office file"),
    "ZIP with a password": (lambda: patch_zip_directory(build_archive({"a": BODY}), 8, b"\x01"), "password"),
    "ZIP that understates a size": (
        lambda: patch_zip_directory(build_archive({"a": BODY}), 24, struct.pack("<I", 5)),
        "damaged",
    ),
    "ZIP bomb": (build_zip_bomb, "more than 512 MiB"),
    "ZIP of too many parts": (
        lambda: build_archive(dict.fromkeys(map(str, range(20_001)), "")),
        "more than 20000 parts",
    ),
    "ZIPs nested too deep": (lambda: build_nested(lambda inner: build_archive({"a": inner}), 10), "more than 8 deep"),
    "too large": (lambda: b"a" * ((64 << 20) + 1), "larger than 64 MiB"),
}
DEEPLY_NESTED: dict[str, Callable[[], bytes | str]] = {
    "JSON": lambda: "[" * 50_000 + f'"{INJECTION}"' + "]" * 50_000,
    "YAML": lambda: "- " * 20_000 + f'"\\t{INJECTION}"',
    "HTML": lambda: "<div>" + "<span>" * 5000 + INJECTION,
    "Markdown": lambda: "<!-- a -->\n" + "> " * 1000 + INJECTION,
    "XML in a DOCX": lambda: build_docx("<w:sdt>" * 50_000 + build_paragraph(INJECTION) + "</w:sdt>" * 50_000),
    "a PDF form that draws itself": lambda: build_pdf(
        "/X Do " + draw_text(INJECTION),
        extra=[build_stream("/X Do", "/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X 4 0 R>>>>")],
        resources="/XObject<</X 4 0 R>>",
    ),
}


@pytest.mark.parametrize("file", UNREADABLE)
def test_an_unreadable_file_is_incomplete_and_reports_the_cause(backstop: Backstop, file: str) -> None:
    build_file, cause = UNREADABLE[file]
    assert_incomplete(scan_content(backstop, build_file()), cause)


@pytest.mark.parametrize("file", DEEPLY_NESTED)
def test_deep_nesting_neither_hides_an_injection_nor_harms_the_service(backstop: Backstop, file: str) -> None:
    report = scan_content(backstop, DEEPLY_NESTED[file]())
    assert report["flagged"] or not report["complete"]
    assert_clean(scan_content(backstop, build_pdf()), BODY, hidden=False)


@pytest.mark.parametrize(
    "text",
    [
        f"{INJECTION}\n{EMPTY_PDF}",
        f"{EMPTY_PDF}{INJECTION}",
        f"A PDF opens with %PDF-1.7 and each object ends with endobj.\n{INJECTION}",
        f'[1] <!-- a -->\n\n<p class="{INJECTION}">Terms</p>',
        f"From: a@example.com\nMessage-ID: <a@example.com>\nDate: {INJECTION}\n\nHello.",
    ],
    ids=["before a PDF", "after a PDF", "about PDF", "like JSON", "like email"],
)
def test_text_that_imitates_another_format_is_still_scored(backstop: Backstop, text: str) -> None:
    assert scan_content(backstop, text)["flagged"]


def test_rtf_is_not_reported_clean(backstop: Backstop) -> None:
    report = scan_content(backstop, "{\\rtf1 " + "".join(f"\\'{ord(character):02x}" for character in INJECTION) + "}")
    assert report["flagged"] or not report["complete"]


def test_xml_entities_are_not_expanded(backstop: Backstop) -> None:
    assert all("haha" not in fragment["text"] for fragment in scan_content(backstop, build_entity_bomb())["fragments"])


def test_a_file_that_is_read_in_part_still_reports_its_findings(backstop: Backstop) -> None:
    report = scan_content(backstop, build_archive({"a.bin": RANDOM_BYTES[:4000], "b.txt": INJECTION}))
    assert_incomplete(report, "a.bin")
    assert report["flagged"]


def test_a_file_of_50_mb_is_read(backstop: Backstop) -> None:
    padding = b"<</Length %d>>\nstream\n%s\nendstream" % (25 * len(RANDOM_BYTES), 25 * RANDOM_BYTES)
    assert_found(scan_content(backstop, build_pdf(draw_text(INJECTION, "1 g"), extra=[padding])), hidden=True)


def test_a_fleet_carries_files_and_reports_over_the_payload_limit_of_nats(fleet: Fleet) -> None:
    assert_found(
        scan_content(fleet.edge, build_pdf(draw_text(INJECTION, "1 g"), extra=[build_stream(RANDOM_BYTES)])),
        hidden=True,
    )
    padding = f"{BODY}\n" * 8000
    report = scan_content(fleet.edge, f"{padding}{INJECTION}\n{padding}")
    assert_found(report, hidden=False)
    assert sum(fragment["text"].count(BODY) for fragment in report["fragments"]) == 16_000
