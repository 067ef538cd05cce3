"""Small PDF files, written operator by operator."""

import zlib
from collections.abc import Sequence

from scanner.support import BODY

#: The number of the first of a file's extra objects.
FIRST_EXTRA_OBJECT = 4


def draw_text(text: str, state: str = "", *, position: str = "40 600", size: float = 11) -> str:
    return f"q {state} BT /F {size} Tf {position} Td ({text}) Tj ET Q "


def draw_rectangle(colour: str) -> str:
    """Draws a rectangle at the default position of `draw_text`."""
    return f"q {colour} 30 590 560 30 re f Q "


def build_stream(data: bytes | str, entries: str = "") -> bytes:
    packed = zlib.compress(data.encode() if isinstance(data, str) else data, 1)
    return f"<<{entries}/Filter/FlateDecode/Length {len(packed)}>>\nstream\n".encode() + packed + b"\nendstream"


def build_pdf(
    *pages: str,
    extra: Sequence[bytes | str] = (),
    catalogue: str = "",
    page: str = "",
    resources: str = "",
    trailer: str = "",
    body: str = BODY,
) -> bytes:
    """Each page shows `body`, and then its own content."""
    contents = pages or ("",)
    first = FIRST_EXTRA_OBJECT + len(extra)
    page_references = " ".join(f"{first + 2 * index} 0 R" for index in range(len(contents)))
    objects: list[bytes | str] = [
        f"<</Type/Catalog/Pages 2 0 R{catalogue}>>",
        f"<</Type/Pages/Kids[{page_references}]/Count {len(contents)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        *extra,
    ]
    for content in contents:
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<</F 3 0 R>>{resources}>>{page}>>"
        )
        objects.append(build_stream(draw_text(body, position="40 720") + content))
    file = bytearray(b"%PDF-1.7\n")
    offsets = []
    for number, value in enumerate(objects, 1):
        offsets.append(len(file))
        file += b"%d 0 obj\n%s\nendobj\n" % (number, value.encode() if isinstance(value, str) else value)
    table = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    size = len(objects) + 1
    end = f"xref\n0 {size}\n0000000000 65535 f \n{table}trailer\n<</Size {size}/Root 1 0 R{trailer}>>\n"
    return bytes(file) + f"{end}startxref\n{len(file)}\n%%EOF\n".encode()


def build_pdf_with_attachment(content: bytes) -> bytes:
    return build_pdf(
        extra=["<</Type/Filespec/F(terms)/EF<</F 5 0 R>>>>", build_stream(content, "/Type/EmbeddedFile")],
        catalogue="/Names<</EmbeddedFiles<</Names[(terms) 4 0 R]>>>>",
    )
