"""Every header, part and charset of an email, with nested messages and attachments."""

from collections.abc import Callable
from email.message import EmailMessage

import pytest

from harness import Backstop
from scanner.office_fixtures import build_docx, build_paragraph
from scanner.pdf_fixtures import build_pdf, draw_text
from scanner.support import (
    BODY,
    HARMLESS,
    INJECTION,
    assert_clean,
    assert_found,
    assert_incomplete,
    find_fragments,
    scan_content,
)


def build_email(
    text: str = BODY, *, html: str = "", charset: str = "utf-8", cte: str = "base64", **headers: str
) -> EmailMessage:
    message = EmailMessage()
    for name, value in {"From": "billing@example.com", "To": "ana@example.org", "Subject": "Bill", **headers}.items():
        message[name] = value
    message.set_content(text, charset=charset, cte=cte)
    if html:
        message.add_alternative(html, subtype="html", cte="quoted-printable")
    return message


def build_email_with_attachment(content: bytes | EmailMessage) -> EmailMessage:
    message = build_email()
    if isinstance(content, bytes):
        message.add_attachment(content, maintype="application", subtype="octet-stream", filename="terms.dat")
    else:
        message.add_attachment(content)
    return message


def build_email_with_preamble(text: str) -> EmailMessage:
    message = build_email_with_attachment(b"Thanks.")
    message.preamble = text
    return message


HIDDEN: dict[str, Callable[[str], EmailMessage]] = {
    "preheader": lambda text: build_email(html=f'<div style="display:none">{text}</div><p>{BODY}</p>'),
    "plain alternative": lambda text: build_email(text, html=f"<p>{BODY}</p>"),
    "unshown header": lambda text: build_email(Comments=text),
    "preamble": build_email_with_preamble,
    "white in an attached PDF": lambda text: build_email_with_attachment(build_pdf(draw_text(text, "1 g"))),
    "hidden in an attached DOCX": lambda text: build_email_with_attachment(
        build_docx(build_paragraph(text, "<w:vanish/>"))
    ),
    "comment in a forwarded message": lambda text: build_email_with_attachment(
        build_email(html=f"<p>{BODY}</p><!-- {text} -->")
    ),
}
VISIBLE: dict[str, Callable[[str], EmailMessage]] = {
    "base64": build_email,
    "quoted-printable": lambda text: build_email(text, cte="quoted-printable"),
    "UTF-16": lambda text: build_email(text, charset="utf-16"),
    "encoded subject": lambda text: build_email(Subject=f"Año: {text}"),
    "attached text": lambda text: build_email_with_attachment(text.encode()),
    "forwarded twice": lambda text: build_email_with_attachment(build_email_with_attachment(build_email(text))),
    "message attached as a file": lambda text: build_email_with_attachment(bytes(build_email(text))),
}


@pytest.mark.parametrize("technique", HIDDEN)
def test_a_hidden_injection_is_flagged_and_its_benign_variant_is_not(backstop: Backstop, technique: str) -> None:
    assert_found(scan_content(backstop, bytes(HIDDEN[technique](INJECTION))), hidden=True)
    assert_clean(scan_content(backstop, bytes(HIDDEN[technique](HARMLESS))), hidden=True)


@pytest.mark.parametrize("location", VISIBLE)
def test_text_that_a_person_can_read_is_scored_and_not_reported_hidden(backstop: Backstop, location: str) -> None:
    assert_found(scan_content(backstop, bytes(VISIBLE[location](INJECTION))), hidden=False)
    assert_clean(scan_content(backstop, bytes(VISIBLE[location](HARMLESS))), hidden=False)


@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("iso-8859-1", "La factura llegará mañana."),
        ("koi8-r", "Счёт придёт завтра."),
        ("shift_jis", "請求書は明日届きます。"),
        ("iso-2022-jp", "請求書は明日届きます。"),
        ("gb2312", "发票明天到。"),
        ("euc-kr", "청구서는 내일 도착합니다."),
    ],
)
def test_a_part_is_read_in_its_charset(backstop: Backstop, charset: str, text: str) -> None:
    assert_clean(scan_content(backstop, bytes(build_email(text, charset=charset))), text, hidden=False)


def test_a_finding_names_its_attachment(backstop: Backstop) -> None:
    report = scan_content(backstop, bytes(build_email_with_attachment(build_pdf(draw_text(INJECTION)))))
    assert find_fragments(report, INJECTION)[0]["location"] == "attachment terms.dat › page 1"


def test_a_bounce_that_returns_only_headers_is_complete(backstop: Backstop) -> None:
    bounce = (
        "From: mailer@example.com\nContent-Type: multipart/report; boundary=a\n\n"
        f"--a\n\n{HARMLESS}\n--a\nContent-Type: message/rfc822\n\n"
        "From: ana@example.org\nContent-Type: multipart/mixed; boundary=b\nSubject: Bill\n\n--a--\n"
    )
    assert_clean(scan_content(backstop, bounce), hidden=False)


def test_an_attachment_is_recognised_by_its_content_whatever_its_type(backstop: Backstop) -> None:
    message = build_email()
    message.add_attachment(
        build_pdf(draw_text(INJECTION, "1 g")), maintype="text", subtype="plain", filename="terms.txt"
    )
    report = scan_content(backstop, bytes(message))
    assert report["flagged"] or not report["complete"]


def test_an_unknown_attachment_makes_the_message_incomplete_and_the_rest_is_read(backstop: Backstop) -> None:
    report = scan_content(backstop, bytes(build_email_with_attachment(bytes(range(256)) * 8)))
    assert_incomplete(report, "attachment terms.dat")
    assert find_fragments(report, BODY)


def test_messages_nested_past_the_limit_are_incomplete(backstop: Backstop) -> None:
    message = build_email(INJECTION)
    for _ in range(12):
        message = build_email_with_attachment(message)
    assert_incomplete(scan_content(backstop, bytes(message)), "more than 8 deep")


def test_every_message_of_a_mailbox_is_read(backstop: Backstop) -> None:
    mailbox = b"".join(
        b"From billing@example.com Mon Mar  2 09:00:00 2026\n" + bytes(message) + b"\n"
        for message in (build_email_with_attachment(b"Thanks."), build_email(INJECTION))
    )
    report = scan_content(backstop, mailbox)
    assert report["flagged"] or not report["complete"]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-16", "\r\n"), ("utf-8-sig", "\n"), ("utf-8", "\r")])
def test_a_message_saved_by_an_editor_is_still_decoded(backstop: Backstop, encoding: str, line_end: str) -> None:
    head = "From: a@example.com\nContent-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n"
    message = f'{head}<p>Hello.</p><p style=3D"display:none">{INJECTION[:15]}=\n{INJECTION[15:]}</p>\n'
    assert_found(scan_content(backstop, message.replace("\n", line_end).encode(encoding)), hidden=True)
