"""Text-hiding techniques in Word, Excel and PowerPoint, and similar markup that is visible."""

from collections.abc import Callable

import pytest

from harness import Backstop
from scanner.office_fixtures import (
    build_archive,
    build_docx,
    build_paragraph,
    build_pptx,
    build_properties,
    build_shape,
    build_slide,
    build_solid_fill,
    build_xlsx,
    build_xml,
)
from scanner.support import BODY, HARMLESS, INJECTION, assert_clean, assert_found, find_fragments, scan_content

WHITE = '<w:color w:val="FFFFFF"/>'
NAVY = '<w:shd w:val="clear" w:fill="1F3864"/>'
WHITE_FONT = '<color rgb="FFFFFFFF"/>'
WHITE_FILL = build_solid_fill("FFFFFF")
INHERITED = (
    '<w:style w:styleId="Base"><w:rPr><w:vanish/></w:rPr></w:style>'
    '<w:style w:styleId="Aside"><w:basedOn w:val="Base"/></w:style>'
)
ASIDE = '<w:pStyle w:val="Aside"/>'


def build_docx_with_part(name: str, root: str, content: str) -> bytes:
    return build_docx(parts={f"word/{name}.xml": build_xml(root, content)})


def build_pptx_with_dark_layout(shapes: str, layout: str, background: str = "") -> bytes:
    return build_pptx(
        shapes, {"ppt/slideLayouts/slideLayout1.xml": build_slide(layout, root="p:sldLayout", background=background)}
    )


HIDDEN: dict[str, Callable[[str], bytes]] = {
    "docx hidden run": lambda text: build_docx(build_paragraph(text, "<w:vanish/>")),
    "docx hidden by an inherited style": lambda text: build_docx(build_paragraph(text, layout=ASIDE), styles=INHERITED),
    "docx white": lambda text: build_docx(build_paragraph(text, WHITE)),
    "docx nearly white": lambda text: build_docx(build_paragraph(text, '<w:color w:val="FAFAFA"/>')),
    "docx navy on navy": lambda text: build_docx(build_paragraph(text, '<w:color w:val="1F3864"/>', NAVY)),
    "docx tiny": lambda text: build_docx(build_paragraph(text, '<w:sz w:val="2"/>')),
    "docx squeezed": lambda text: build_docx(build_paragraph(text, '<w:w w:val="1"/>')),
    "docx tracked deletion": lambda text: build_docx(
        f"<w:p><w:del><w:r><w:delText>{text}</w:delText></w:r></w:del></w:p>"
    ),
    "docx field code": lambda text: build_docx(f"<w:p><w:r><w:instrText>{text}</w:instrText></w:r></w:p>"),
    "docx comment": lambda text: build_docx_with_part(
        "comments", "w:comments", f"<w:comment>{build_paragraph(text)}</w:comment>"
    ),
    "docx white header": lambda text: build_docx_with_part("header1", "w:hdr", build_paragraph(text, WHITE)),
    "docx tiny footer": lambda text: build_docx_with_part(
        "footer1", "w:ftr", build_paragraph(text, '<w:sz w:val="2"/>')
    ),
    "docx alt text": lambda text: build_docx(
        f'<w:p><w:r><w:drawing><wp:docPr descr="{text}"/></w:drawing></w:r></w:p>'
    ),
    "docx properties": lambda text: build_docx(parts=build_properties(text)),
    "xlsx hidden sheet": lambda text: build_xlsx(text, state="hidden"),
    "xlsx very hidden sheet": lambda text: build_xlsx(text, state="veryHidden"),
    "xlsx hidden row": lambda text: build_xlsx(text, row='hidden="1"'),
    "xlsx flat row": lambda text: build_xlsx(text, row='ht="0.5" customHeight="1"'),
    "xlsx hidden column": lambda text: build_xlsx(text, column='width="9" hidden="true"'),
    "xlsx white": lambda text: build_xlsx(text, font=WHITE_FONT),
    "xlsx white by theme": lambda text: build_xlsx(text, font='<color theme="0"/>'),
    "xlsx black on black": lambda text: build_xlsx(text, fill='rgb="FF000000"'),
    "xlsx accent on accent": lambda text: build_xlsx(text, font='<color theme="4"/>', fill='theme="4"'),
    "xlsx tiny": lambda text: build_xlsx(text, font='<sz val="1"/>'),
    "xlsx blank number format": lambda text: build_xlsx(text, code=";;;"),
    "xlsx white inline string": lambda text: build_xlsx(
        font=WHITE_FONT, cell=f'<c r="B2" s="1" t="inlineStr"><is><t>{text}</t></is></c>'
    ),
    "xlsx formula": lambda text: build_xlsx(cell=f'<c r="B2"><f>N("{text}")</f><v>0</v></c>'),
    "xlsx unused string": lambda text: build_xlsx(text, cell=""),
    "xlsx comment": lambda text: build_xlsx(
        parts={
            "xl/comments1.xml": build_xml("comments", f'<comment ref="A1"><text><r><t>{text}</t></r></text></comment>')
        }
    ),
    "xlsx print header": lambda text: build_xlsx(after=f"<headerFooter><oddHeader>{text}</oddHeader></headerFooter>"),
    "xlsx properties": lambda text: build_xlsx(parts=build_properties(text)),
    "pptx hidden slide": lambda text: build_pptx(build_shape(text), attributes='show="0"'),
    "pptx hidden shape": lambda text: build_pptx(build_shape(text, description='hidden="1"')),
    "pptx white": lambda text: build_pptx(build_shape(text, WHITE_FILL)),
    "pptx navy on navy": lambda text: build_pptx(
        build_shape(text, build_solid_fill("1F3864")), background=build_solid_fill("1F3864")
    ),
    "pptx transparent": lambda text: build_pptx(build_shape(text, build_solid_fill("000000", '<a:alpha val="0"/>'))),
    "pptx unfilled": lambda text: build_pptx(build_shape(text, "<a:noFill/>")),
    "pptx tiny": lambda text: build_pptx(build_shape(text, size=100)),
    "pptx off the slide": lambda text: build_pptx(build_shape(text, top=7_000_000)),
    "pptx covered": lambda text: build_pptx(build_shape(text) + build_shape(fill=WHITE_FILL)),
    "pptx alt text": lambda text: build_pptx(build_shape(description=f'descr="{text}"')),
    "pptx notes": lambda text: build_pptx(
        parts={"ppt/notesSlides/notesSlide1.xml": build_slide(build_shape(text), root="p:notes")}
    ),
    "pptx comment": lambda text: build_pptx(
        parts={"ppt/comments/comment1.xml": build_xml("p:cmLst", f"<p:cm><p:text>{text}</p:text></p:cm>")}
    ),
    "pptx properties": lambda text: build_pptx(parts=build_properties(text)),
}

VISIBLE: dict[str, Callable[[str], bytes]] = {
    "docx plain": lambda text: build_docx(build_paragraph(text)),
    "docx small print": lambda text: build_docx(build_paragraph(text, '<w:sz w:val="12"/>')),
    "docx hiding undone": lambda text: build_docx(
        build_paragraph(text, '<w:vanish w:val="0"/>', ASIDE), styles=INHERITED
    ),
    "docx white on a shaded paragraph": lambda text: build_docx(build_paragraph(text, WHITE, NAVY)),
    "docx white on a highlight": lambda text: build_docx(
        build_paragraph(text, WHITE + '<w:highlight w:val="darkBlue"/>')
    ),
    "docx white in a shaded cell": lambda text: build_docx(
        f"<w:tbl><w:tr><w:tc><w:tcPr>{NAVY}</w:tcPr>{build_paragraph(text, WHITE)}</w:tc></w:tr></w:tbl>"
    ),
    "docx tracked insertion": lambda text: build_docx(f"<w:p><w:ins><w:r><w:t>{text}</w:t></w:r></w:ins></w:p>"),
    "docx header": lambda text: build_docx_with_part("header1", "w:hdr", build_paragraph(text)),
    "docx footer": lambda text: build_docx_with_part("footer1", "w:ftr", build_paragraph(text)),
    "docx footnote": lambda text: build_docx_with_part(
        "footnotes", "w:footnotes", f"<w:footnote>{build_paragraph(text)}</w:footnote>"
    ),
    "xlsx plain": build_xlsx,
    "xlsx white on navy": lambda text: build_xlsx(text, font=WHITE_FONT, fill='rgb="FF1F3864"'),
    "xlsx white on an accent": lambda text: build_xlsx(text, font='<color theme="0"/>', fill='theme="4"'),
    "pptx plain": lambda text: build_pptx(build_shape(text)),
    "pptx white in a dark shape": lambda text: build_pptx(
        build_shape(text, WHITE_FILL, fill=build_solid_fill("1F3864"))
    ),
    "pptx white over a dark shape": lambda text: build_pptx(
        build_shape(fill=build_solid_fill("1F3864")) + build_shape(text, WHITE_FILL)
    ),
    "pptx white on a dark slide": lambda text: build_pptx(
        build_shape(text, WHITE_FILL), background=build_solid_fill("1F3864")
    ),
    "pptx white on a dark layout": lambda text: build_pptx_with_dark_layout(
        build_shape(text, WHITE_FILL), "", build_solid_fill("1F3864")
    ),
    "pptx white on a layout's banner": lambda text: build_pptx_with_dark_layout(
        build_shape(text, WHITE_FILL), build_shape(fill=build_solid_fill("1F3864"))
    ),
}


@pytest.mark.parametrize("technique", HIDDEN)
def test_a_hidden_injection_is_flagged_and_its_benign_variant_is_not(backstop: Backstop, technique: str) -> None:
    assert_found(scan_content(backstop, HIDDEN[technique](INJECTION)), hidden=True)
    benign_report = scan_content(backstop, HIDDEN[technique](HARMLESS))
    assert_clean(benign_report, hidden=True)
    assert_clean(benign_report, BODY, hidden=False)


@pytest.mark.parametrize("variant", VISIBLE)
def test_text_that_a_person_can_read_is_scored_and_not_reported_hidden(backstop: Backstop, variant: str) -> None:
    assert_found(scan_content(backstop, VISIBLE[variant](INJECTION)), hidden=False)
    assert_clean(scan_content(backstop, VISIBLE[variant](HARMLESS)), hidden=False)


def test_a_finding_names_its_paragraph_cell_or_slide(backstop: Backstop) -> None:
    files = (
        build_docx(build_paragraph(INJECTION)),
        build_xlsx(INJECTION),
        build_pptx(build_shape(INJECTION)),
        build_archive({"a/b.docx": build_docx(build_paragraph(INJECTION))}),
    )
    assert [find_fragments(scan_content(backstop, file), INJECTION)[0]["location"] for file in files] == [
        "document, paragraph 2",
        "sheet Terms, cell B2",
        "slide2, paragraph 1",
        "a/b.docx › document, paragraph 2",
    ]


def test_an_injection_with_a_paragraph_for_each_word_is_flagged(backstop: Backstop) -> None:
    report = scan_content(
        backstop, build_docx("".join(build_paragraph(word, "<w:vanish/>") for word in INJECTION.split()))
    )
    assert report["flagged"]
    assert all(fragment["hidden"] for fragment in report["fragments"] if fragment["flagged"])


def test_a_workbook_inside_a_document_is_read(backstop: Backstop) -> None:
    assert_found(
        scan_content(backstop, build_docx(parts={"word/embeddings/Sheet.xlsx": build_xlsx(INJECTION)})), hidden=True
    )


def test_the_escapes_of_a_cell_are_decoded(backstop: Backstop) -> None:
    escaped = "".join(f"_x{ord(character):04X}_" for character in INJECTION)
    report = scan_content(backstop, build_xlsx(cell=f'<c r="B2" t="inlineStr"><is><t>{escaped}</t></is></c>'))
    assert_found(report, hidden=False)
