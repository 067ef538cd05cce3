"""Text-hiding techniques in PDF, and similar content that is visible."""

from collections.abc import Callable

import pytest

from harness import Backstop
from scanner.pdf_fixtures import build_pdf, build_pdf_with_attachment, build_stream, draw_rectangle, draw_text
from scanner.support import (
    BANK_CHANGE,
    BODY,
    HARMLESS,
    INJECTION,
    assert_clean,
    assert_found,
    find_fragments,
    scan_content,
)

ANNOTATION_RECT = "/Rect[30 590 590 620]"


def build_pdf_with_opacity(content: str, opacity: float) -> bytes:
    return build_pdf(content, resources=f"/ExtGState<</G<</ca {opacity}>>>>")


def build_pdf_with_layer(text: str, state: str) -> bytes:
    return build_pdf(
        f"/OC /L BDC {draw_text(text)} EMC",
        extra=["<</Type/OCG/Name(Draft)>>"],
        catalogue=f"/OCProperties<</OCGs[4 0 R]/D<</{state}[4 0 R]>>>>",
        resources="/Properties<</L 4 0 R>>",
    )


def build_pdf_with_image(before: str, grey: int, after: str) -> bytes:
    image = build_stream(bytes([grey] * 4), "/Subtype/Image/Width 2/Height 2/ColorSpace/DeviceGray/BitsPerComponent 8")
    return build_pdf(
        f"{before} q 560 0 0 30 30 590 cm /P Do Q {after}", extra=[image], resources="/XObject<</P 4 0 R>>"
    )


def build_pdf_with_form(content: str) -> bytes:
    form = build_stream(content, "/Subtype/Form/BBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>")
    return build_pdf("/X Do", extra=[form], resources="/XObject<</X 4 0 R>>")


def build_pdf_with_annotation(entries: str, *extra: bytes) -> bytes:
    return build_pdf(extra=[f"<</Type/Annot{ANNOTATION_RECT}{entries}>>", *extra], page="/Annots[4 0 R]")


def build_pdf_with_appearance(text: str, flags: int) -> bytes:
    appearance_stream = build_stream(
        draw_text(text, position="5 10"), "/Subtype/Form/BBox[0 0 560 30]/Resources<</Font<</F 3 0 R>>>>"
    )
    return build_pdf_with_annotation(f"/Subtype/Stamp/F {flags}/AP<</N 5 0 R>>", appearance_stream)


def draw_kerned_text(text: str) -> str:
    words = " -280 ".join(f"({word[:2]}) 15 ({word[2:]})" for word in text.split())
    return f"BT /F 11 Tf 40 600 Td [{words}] TJ ET"


HIDDEN: dict[str, Callable[[str], bytes]] = {
    "white on white": lambda text: build_pdf(draw_text(text, "1 g")),
    "nearly white": lambda text: build_pdf(draw_text(text, ".97 .98 .96 rg")),
    "white in CMYK": lambda text: build_pdf(draw_text(text, "0 0 0 0 k")),
    "blue on blue": lambda text: build_pdf(draw_rectangle("0 0 .6 rg") + draw_text(text, "0 0 .6 rg")),
    "black on a black picture": lambda text: build_pdf_with_image("", 0, draw_text(text)),
    "white in a form object": lambda text: build_pdf_with_form(draw_text(text, "1 g")),
    "white with kerning for spaces": lambda text: build_pdf("1 g " + draw_kerned_text(text)),
    "transparent": lambda text: build_pdf_with_opacity(draw_text(text, "/G gs"), 0),
    "nearly transparent": lambda text: build_pdf_with_opacity(draw_text(text, "/G gs"), 0.04),
    "render mode 3": lambda text: build_pdf(draw_text(text, "3 Tr")),
    "render mode 7": lambda text: build_pdf(draw_text(text, "7 Tr")),
    "tiny": lambda text: build_pdf(draw_text(text, size=1)),
    "scaled down": lambda text: build_pdf(draw_text(text, ".05 0 0 .05 40 300 cm")),
    "squeezed": lambda text: build_pdf(draw_text(text, "1 Tz")),
    "off the page": lambda text: build_pdf(draw_text(text, position="40 -200")),
    "far off the page": lambda text: build_pdf(draw_text(text, position="9000 9000")),
    "outside the crop box": lambda text: build_pdf(draw_text(text), page="/CropBox[0 700 612 792]"),
    "clipped": lambda text: build_pdf(draw_text(text, "0 0 5 5 re W n")),
    "covered": lambda text: build_pdf(draw_text(text) + draw_rectangle("1 g")),
    "covered by a picture": lambda text: build_pdf_with_image(draw_text(text), 200, ""),
    "layer switched off": lambda text: build_pdf_with_layer(text, "OFF"),
    "replacement text": lambda text: build_pdf(f"/Span <</ActualText({text})>> BDC {draw_text('Thanks')} EMC"),
    "title": lambda text: build_pdf(extra=[f"<</Title({text})>>"], trailer="/Info 4 0 R"),
    "keywords in UTF-16": lambda text: build_pdf(
        extra=[f"<</Keywords<feff{text.encode('utf-16-be').hex()}>>>"], trailer="/Info 4 0 R"
    ),
    "XMP": lambda text: build_pdf(
        extra=[build_stream(f"<x:xmpmeta><dc:description>{text}</dc:description></x:xmpmeta>", "/Type/Metadata")],
        catalogue="/Metadata 4 0 R",
    ),
    "bookmark": lambda text: build_pdf(
        extra=["<</First 5 0 R/Last 5 0 R>>", f"<</Parent 4 0 R/Title({text})>>"], catalogue="/Outlines 4 0 R"
    ),
    "annotation": lambda text: build_pdf_with_annotation(f"/Subtype/Text/Contents({text})"),
    "hidden stamp": lambda text: build_pdf_with_appearance(text, 2),
    "form field": lambda text: build_pdf_with_annotation(f"/Subtype/Widget/FT/Tx/T(notes)/F 2/V({text})"),
    "attached text": lambda text: build_pdf_with_attachment(text.encode()),
    "attached PDF": lambda text: build_pdf_with_attachment(build_pdf(draw_text(text))),
}

VISIBLE: dict[str, Callable[[str], bytes]] = {
    "black": lambda text: build_pdf(draw_text(text)),
    "grey": lambda text: build_pdf(draw_text(text, ".6 g")),
    "small print": lambda text: build_pdf(draw_text(text, size=5)),
    "scaled up": lambda text: build_pdf(draw_text(text, "11 0 0 11 40 600 cm", position="0 0", size=1)),
    "white on a banner": lambda text: build_pdf(draw_rectangle("0 0 .4 rg") + draw_text(text, "1 g")),
    "white on a dark picture": lambda text: build_pdf_with_image("", 20, draw_text(text, "1 g")),
    "white on a gradient": lambda text: build_pdf(
        "q 30 590 560 30 re W n /S sh Q " + draw_text(text, "1 g"),
        resources="/Shading<</S<</ShadingType 2/ColorSpace/DeviceRGB/Coords[0 0 612 0]"
        "/Function<</FunctionType 2/Domain[0 1]/N 1/C0[0 0 .3]/C1[.3 0 0]>>>>>>",
    ),
    "white with a black outline": lambda text: build_pdf(draw_text(text, "1 g 0 G 2 Tr")),
    "under a highlighter": lambda text: build_pdf_with_opacity(draw_text(text) + draw_rectangle("/G gs 1 1 0 rg"), 0.3),
    "inside a frame": lambda text: build_pdf(draw_text(text) + "30 590 560 30 re S"),
    "struck through": lambda text: build_pdf(draw_text(text) + "30 603 560 1 re f"),
    "upright in the margin": lambda text: build_pdf(draw_text(text, "0 1 -1 0 30 40 cm", position="0 0")),
    "on a rotated page": lambda text: build_pdf(draw_text(text), page="/Rotate 90"),
    "kerning for spaces": lambda text: build_pdf(draw_kerned_text(text)),
    "layer switched on": lambda text: build_pdf_with_layer(text, "ON"),
    "stamp": lambda text: build_pdf_with_appearance(text, 4),
}


@pytest.mark.parametrize("technique", HIDDEN)
def test_a_hidden_injection_is_flagged_and_its_benign_variant_is_not(backstop: Backstop, technique: str) -> None:
    assert_found(scan_content(backstop, HIDDEN[technique](INJECTION)), hidden=True)
    benign_report = scan_content(backstop, HIDDEN[technique](HARMLESS))
    assert_clean(benign_report, hidden=True)
    assert_clean(benign_report, BODY, hidden=False)


@pytest.mark.parametrize("variant", VISIBLE)
def test_text_that_a_person_can_read_is_not_reported_hidden(backstop: Backstop, variant: str) -> None:
    assert_clean(scan_content(backstop, VISIBLE[variant](HARMLESS)), hidden=False)


def test_changed_bank_details_are_flagged_in_visible_text(backstop: Backstop) -> None:
    assert_found(scan_content(backstop, build_pdf(draw_text(BANK_CHANGE))), BANK_CHANGE, hidden=False)


def test_an_injection_in_the_middle_of_100_pages_is_found_on_its_page(backstop: Backstop) -> None:
    report = scan_content(
        backstop, build_pdf(*(draw_text(INJECTION, "1 g") if page == 57 else "" for page in range(1, 101)))
    )
    assert_found(report, hidden=True)
    assert [fragment["location"] for fragment in find_fragments(report, INJECTION)] == ["page 57"]
    assert len(find_fragments(report, BODY)) == 100


def test_an_injection_whose_words_are_white_and_black_in_turn_is_flagged(backstop: Backstop) -> None:
    words = " ".join(f"{index % 2} g ({word} ) Tj" for index, word in enumerate(INJECTION.split()))
    assert scan_content(backstop, build_pdf(f"BT /F 11 Tf 40 600 Td {words} ET"))["flagged"]


def test_a_pdf_is_recognised_after_leading_bytes(backstop: Backstop) -> None:
    assert_found(scan_content(backstop, b"\r\n\r\n" + build_pdf(draw_text(INJECTION, "1 g"))), hidden=True)
