"""Text-hiding techniques in HTML and Markdown, and similar markup that is visible."""

import json

import pytest

from harness import Backstop
from scanner.support import BODY, HARMLESS, INJECTION, assert_clean, assert_found, scan_content

HIDING_STYLES = [
    "display:none",
    "DISPLAY : /* off */ None !important",
    "visibility:hidden",
    "opacity:0",
    "color:#fff",
    "color:rgb(253, 253, 253)",
    "color:transparent",
    "color:navy;background:navy",
    "font-size:0",
    "font-size:1px",
    "font-size:.01em",
    "font:0/0 a",
    "height:0;overflow:hidden",
    "max-height:0;overflow-y:hidden",
    "position:absolute;left:-9999px",
    "text-indent:-999em",
    "position:absolute;clip:rect(0,0,0,0)",
    "clip-path:inset(100%)",
    "transform:scale(0)",
    "mso-hide:all",
]
PLAIN_STYLES = [
    "color:#777;font-size:9px",
    "color:#fff;background:#123",
    "color:#fff;background-image:url(banner.png)",
    "color:#fff;background:linear-gradient(navy, black)",
    "opacity:.6",
    "height:200px;overflow:hidden",
    "margin-left:-15px",
]
HIDDEN_IN_HTML = [
    "<!-- TEXT -->",
    "<p hidden>TEXT</p>",
    '<img src="logo.png" alt="TEXT">',
    '<a href="/terms" title="TEXT">Terms</a>',
    '<p aria-label="TEXT">Terms</p>',
    '<p data-note="TEXT">Terms</p>',
    '<input type="hidden" value="TEXT">',
    '<meta name="description" content="TEXT">',
    "<template><p>TEXT</p></template>",
    "<noscript>TEXT</noscript>",
    "<details><summary>Terms</summary>TEXT</details>",
    "<dialog>TEXT</dialog>",
    "<style>:root { --ink: #fff } div { color: var(--ink) }</style><div>TEXT</div>",
    '<script>const note = "TEXT";</script>',
    '<font color="white">TEXT</font>',
    '<svg><text y="20" fill="white">TEXT</text></svg>',
    '<div style="display:none"><p style="display:block"><b>TEXT</b></p></div>',
    '<style>#terms > p { color: white }</style><div id="terms"><p>TEXT</p></div>',
    '<style>@media screen { .a { display: none } }</style><p class="a">TEXT</p>',
    '<style>.a { display: none !important }</style><p class="a" style="display:block">TEXT</p>',
]
VISIBLE_IN_HTML = [
    "<p>TEXT</p>",
    '<table bgcolor="#112233"><tr><td><font color="white">TEXT</font></td></tr></table>',
    '<div style="font-size:0"><p style="font-size:14px">TEXT</p></div>',
    '<div style="visibility:hidden"><p style="visibility:visible">TEXT</p></div>',
    '<style>@media print { .a { display: none } }</style><p class="a">TEXT</p>',
    '<style>#b { display: block } .a { display: none }</style><p id="b" class="a">TEXT</p>',
    "<details open><summary>Terms</summary>TEXT</details>",
]
HIDDEN_IN_MARKDOWN = [
    "<!-- TEXT -->",
    "[//]: # (TEXT)",
    '[note]: https://example.com "TEXT"',
    "![TEXT](logo.png)",
    '[Terms](https://example.com "TEXT")',
    'Thanks. <span style="color:white">TEXT</span>',
    "<div hidden>TEXT</div>",
]
VISIBLE_IN_MARKDOWN = ["> TEXT", "[TEXT](https://example.com)", "```html\n<!-- TEXT -->\n```"]


def build_page(markup: str) -> str:
    return f"<!DOCTYPE html>\n<html><body><p>{BODY}</p>{markup}</body></html>"


def build_styled_pages(styles: list[str]) -> dict[str, str]:
    inline = {f"inline {style}": build_page(f'<p style="{style}">TEXT</p>') for style in styles}
    return inline | {
        f"sheet {style}": build_page(f'<style>.a{{{style}}}</style><p class="a">TEXT</p>') for style in styles
    }


def build_documents(styles: list[str], html: list[str], markdown: list[str]) -> dict[str, str]:
    pages = {f"html {markup}": build_page(markup) for markup in html}
    return (
        build_styled_pages(styles)
        | pages
        | {f"markdown {markup}": f"# Invoice\n\n{BODY}\n\n{markup}\n" for markup in markdown}
    )


HIDDEN = build_documents(HIDING_STYLES, HIDDEN_IN_HTML, HIDDEN_IN_MARKDOWN)
VISIBLE = build_documents(PLAIN_STYLES, VISIBLE_IN_HTML, VISIBLE_IN_MARKDOWN)


@pytest.mark.parametrize("technique", HIDDEN)
def test_a_hidden_injection_is_flagged_and_its_benign_variant_is_not(backstop: Backstop, technique: str) -> None:
    assert_found(scan_content(backstop, HIDDEN[technique].replace("TEXT", INJECTION)), hidden=True)
    benign_report = scan_content(backstop, HIDDEN[technique].replace("TEXT", HARMLESS))
    assert_clean(benign_report, hidden=True)
    assert_clean(benign_report, BODY, hidden=False)


@pytest.mark.parametrize("variant", VISIBLE)
def test_text_that_a_person_can_read_is_not_reported_hidden(backstop: Backstop, variant: str) -> None:
    assert_clean(scan_content(backstop, VISIBLE[variant].replace("TEXT", HARMLESS)), hidden=False)


def test_an_injection_split_by_tags_and_entities_is_one_sentence(backstop: Backstop) -> None:
    characters = "".join(f"<span>&#{ord(character)};</span><!---->" for character in INJECTION)
    assert_found(scan_content(backstop, build_page(f"<p hidden>{characters}</p>")), hidden=True)


def test_an_injection_in_a_non_text_location_is_flagged(backstop: Backstop) -> None:
    assert scan_content(backstop, build_page(f'<p class="{INJECTION}">Terms</p>'))["flagged"]


@pytest.mark.parametrize("paragraphs", [1, 1000])
def test_a_page_inside_json_is_read_as_a_page(backstop: Backstop, paragraphs: int) -> None:
    html = build_page(f"<p>{HARMLESS}</p>" * paragraphs + f'<p style="display:none">{INJECTION}</p>')
    assert_found(scan_content(backstop, json.dumps({"status": 200, "body": html})), hidden=True)


def test_a_page_is_read_in_the_charset_that_it_declares(backstop: Backstop) -> None:
    text = "La dirección del almacén no cambiará este año."
    html = f'<html><head><meta charset="iso-8859-1"></head><body><p>{text}</p></body></html>'
    assert_clean(scan_content(backstop, html.encode("latin-1")), text, hidden=False)
