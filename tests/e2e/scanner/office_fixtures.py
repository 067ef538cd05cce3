"""Small Word, Excel and PowerPoint files."""

import io
import zipfile
from collections.abc import Mapping

from scanner.support import BODY

SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONSHIPS = f"{SCHEMAS}/officeDocument/2006/relationships"
NAMESPACES = (
    f'xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:w="{SCHEMAS}/wordprocessingml/2006/main" '
    f'xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:a="{SCHEMAS}/drawingml/2006/main" '
    f'xmlns:wp="{SCHEMAS}/drawingml/2006/wordprocessingDrawing" xmlns:r="{RELATIONSHIPS}" '
    f'xmlns:cp="{SCHEMAS}/package/2006/metadata/core-properties" xmlns:dc="http://purl.org/dc/elements/1.1/"'
)

Parts = Mapping[str, bytes | str]


def build_archive(parts: Parts) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in parts.items():
            packed.writestr(name, content)
    return file.getvalue()


def build_xml(root: str, inner: str, attributes: str = "") -> str:
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root} {NAMESPACES} {attributes}>{inner}</{root}>'


def build_relationships(kind: str, *targets: str) -> str:
    listed = "".join(
        f'<Relationship Id="r{index}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for index, target in enumerate(targets)
    )
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{listed}</Relationships>'


def build_package(main: str, parts: Parts) -> bytes:
    types = f'<Types xmlns="{SCHEMAS}/package/2006/content-types"/>'
    return build_archive(
        {"[Content_Types].xml": types, "_rels/.rels": build_relationships("officeDocument", main), **parts}
    )


def build_properties(text: str) -> Parts:
    return {"docProps/core.xml": build_xml("cp:coreProperties", f"<dc:description>{text}</dc:description>")}


def build_paragraph(text: str, run_properties: str = "", layout: str = "") -> str:
    """Word splits text into runs at arbitrary offsets, so this uses runs of seven characters."""
    fragments = (text[start : start + 7] for start in range(0, len(text), 7))
    runs = "".join(
        f'<w:r><w:rPr>{run_properties}</w:rPr><w:t xml:space="preserve">{fragment}</w:t></w:r>'
        for fragment in fragments
    )
    return f"<w:p><w:pPr>{layout}</w:pPr>{runs}</w:p>"


def build_docx(body: str = "", parts: Parts | None = None, *, styles: str = "") -> bytes:
    document = build_xml("w:document", f"<w:body>{build_paragraph(BODY)}{body}</w:body>")
    default_parts = {"word/document.xml": document, "word/styles.xml": build_xml("w:styles", styles)}
    return build_package("word/document.xml", {**default_parts, **(parts or {})})


def build_xlsx(
    text: str = "Total",
    parts: Parts | None = None,
    *,
    font: str = "",
    fill: str = "",
    code: str = "General",
    row: str = "",
    column: str = 'width="40"',
    state: str = "visible",
    cell: str = '<c r="B2" s="1" t="s"><v>1</v></c>',
    after: str = "",
) -> bytes:
    """The first sheet holds the body. The options apply to the second, and to its cell B2, which holds `text`."""
    solid = f'<patternFill patternType="solid"><fgColor {fill}/></patternFill>' if fill else "<patternFill/>"
    styles = (
        f'<numFmts><numFmt numFmtId="164" formatCode="{code}"/></numFmts><fonts><font/><font>{font}</font></fonts>'
        f"<fills><fill><patternFill/></fill><fill>{solid}</fill></fills><cellXfs>"
        '<xf numFmtId="0" fontId="0" fillId="0"/><xf numFmtId="164" fontId="1" fillId="1"/></cellXfs>'
    )
    sheets = f'<sheet name="Invoice" sheetId="1" r:id="r0"/><sheet name="Terms" sheetId="2" state="{state}" r:id="r1"/>'
    first = '<sheetData><row r="1"><c r="A1" t="s"><v>0</v></c></row></sheetData>'
    second = f'<cols><col min="2" max="2" {column}/></cols><sheetData><row r="2" {row}>{cell}</row></sheetData>{after}'
    runs = f'<r><t xml:space="preserve">{text[:9]}</t></r><r><t xml:space="preserve">{text[9:]}</t></r>'
    default_parts = {
        "xl/workbook.xml": build_xml("workbook", f"<sheets>{sheets}</sheets>"),
        "xl/_rels/workbook.xml.rels": build_relationships(
            "worksheet", "worksheets/sheet1.xml", "worksheets/sheet2.xml"
        ),
        "xl/worksheets/sheet1.xml": build_xml("worksheet", first),
        "xl/worksheets/sheet2.xml": build_xml("worksheet", second),
        "xl/sharedStrings.xml": build_xml("sst", f"<si><t>{BODY}</t></si><si>{runs}</si>"),
        "xl/styles.xml": build_xml("styleSheet", styles),
    }
    return build_package("xl/workbook.xml", {**default_parts, **(parts or {})})


def build_solid_fill(colour: str, effect: str = "") -> str:
    return f'<a:solidFill><a:srgbClr val="{colour}">{effect}</a:srgbClr></a:solidFill>'


def build_shape(
    text: str = "",
    text_colour: str = "",
    *,
    fill: str = "",
    size: int = 1800,
    top: int = 3_000_000,
    description: str = "",
) -> str:
    runs = "".join(
        f'<a:r><a:rPr sz="{size}">{text_colour}</a:rPr><a:t>{part}</a:t></a:r>' for part in (text[:9], text[9:])
    )
    frame = f'<a:xfrm><a:off x="0" y="{top}"/><a:ext cx="9000000" cy="900000"/></a:xfrm>'
    return (
        f'<p:sp><p:nvSpPr><p:cNvPr id="2" name="Box" {description}/></p:nvSpPr><p:spPr>{frame}{fill}</p:spPr>'
        f"<p:txBody><a:p>{runs}</a:p></p:txBody></p:sp>"
    )


def build_slide(shapes: str, *, root: str = "p:sld", background: str = "", attributes: str = "") -> str:
    background_xml = f"<p:bg><p:bgPr>{background}</p:bgPr></p:bg>" if background else ""
    return build_xml(root, f"<p:cSld>{background_xml}<p:spTree>{shapes}</p:spTree></p:cSld>", attributes)


def build_pptx(shapes: str = "", parts: Parts | None = None, *, background: str = "", attributes: str = "") -> bytes:
    """The first slide holds the body, and the second these shapes."""
    default_parts = {
        "ppt/presentation.xml": build_xml("p:presentation", '<p:sldSz cx="9144000" cy="6858000"/>'),
        "ppt/slides/slide1.xml": build_slide(build_shape(BODY)),
        "ppt/slides/slide2.xml": build_slide(shapes, background=background, attributes=attributes),
        "ppt/slides/_rels/slide2.xml.rels": build_relationships("slideLayout", "../slideLayouts/slideLayout1.xml"),
        "ppt/slideLayouts/slideLayout1.xml": build_slide("", root="p:sldLayout"),
    }
    return build_package("ppt/presentation.xml", {**default_parts, **(parts or {})})
