"""Roles, keys, and a person's data."""

import json

from harness import AGENT_KEY, generate_id, run_cli
from keeper.deployments import Deployment, Org, assert_success
from servers import wait_until


def get_status(org: Org, secret: str, path: str = "/v1/memories") -> int:
    return org.edge.request("GET", path, key=secret).status_code


def test_each_role_authorizes_its_own_routes(org: Org) -> None:
    def list_allowed_principals(route: str, **body: object) -> list[str]:
        principals = ["agent", "ana", "adam", "olga", "staff"]
        return [
            principal for principal in principals if org.request_as(principal, route, body or None).status_code == 200
        ]

    for route in ("GET /v1/audit", "GET /v1/members", "GET /v1/keys", "DELETE /v1/people/nobody"):
        assert list_allowed_principals(route) == ["adam", "olga", "staff"]
    assert list_allowed_principals("POST /v1/keys", agent="new", org=org.name) == ["adam", "olga", "staff"]
    assert list_allowed_principals("POST /v1/keys", person="olga", org=org.name) == ["olga", "staff"]
    assert list_allowed_principals("PUT /v1/members/new", role="admin", org=org.name) == ["adam", "olga", "staff"]
    assert list_allowed_principals("PUT /v1/members/new", role="owner", org=org.name) == ["olga", "staff"]
    assert list_allowed_principals("PUT /v1/members/new", role="staff", org=org.name) == ["staff"]
    assert list_allowed_principals("POST /v1/orgs", org=f"org-{generate_id()}") == ["staff"]


def test_an_admin_cannot_demote_an_owner_or_take_their_key(org: Org) -> None:
    key = assert_success(org.request_as("olga", "POST /v1/keys", {"person": "olga"}))["id"]
    assert org.request_as("adam", "PUT /v1/members/olga", {"role": "member"}).status_code == 403
    for route in ("PUT /v1/members/olga", f"POST /v1/keys/{key}/rotate", f"DELETE /v1/keys/{key}"):
        assert org.request_as("adam", route).status_code == 403


def test_a_key_follows_its_members_role_and_is_revoked_with_the_member(org: Org) -> None:
    adam = org.get_key("adam")
    assert get_status(org, adam, "/v1/audit") == 200
    org.run_cli("olga", "members", "set", "adam", "--role", "member")
    wait_until(lambda: get_status(org, adam, "/v1/audit") == 403)
    org.run_cli("olga", "members", "remove", "adam")
    org.run_cli("olga", "members", "set", "adam", "--role", "admin", "--email", "new@example.com")
    wait_until(lambda: get_status(org, adam) == 401)
    assert org.run_cli_json("olga", "members", "list")[0]["email"] == "new@example.com"


def test_a_key_is_shown_once_and_stored_as_a_hash(deployment: Deployment, org: Org) -> None:
    secret = org.run_cli("adam", "keys", "create", "--agent", "clerk").strip()
    assert get_status(org, secret) == 200
    assert get_status(org, secret[:-1] + "x") == 401
    assert secret[4:] not in org.run_cli("adam", "keys", "list", "--json")
    assert secret[4:].encode() not in deployment.read_stored_bytes()
    assert (
        get_status(
            org, deployment.execute_sql(f"SELECT hash FROM api_keys WHERE org = '{org.name}' AND agent = 'clerk'")
        )
        == 401
    )


def test_a_scoped_key_authorizes_no_route_of_another_scope(sqlite_deployment: Deployment) -> None:
    org = Org(sqlite_deployment.edge)
    secret = org.run_cli("olga", "keys", "create", "--person", "olga", "--scopes", "audit").strip()
    routes = [("post", "/v1/chat/completions", ["proxy"])]
    for path, operations in json.loads(run_cli("openapi").stdout)["paths"].items():
        routes += [(method, path, operation["tags"]) for method, operation in operations.items()]
    for method, path, scopes in routes:
        result = org.edge.request(method, path, key=secret)
        assert (result.status_code == 403) == (scopes != ["audit"]), path


def test_a_rotated_key_works_for_its_grace_period_and_a_revoked_one_does_not(org: Org) -> None:
    (first,) = org.run_cli_json(
        "adam", "keys", "create", "--agent", "clerk", "--scopes", "memories", "--expire-days", "30"
    )
    (second,) = org.run_cli_json("adam", "keys", "rotate", first["id"])
    assert (second["agent"], second["scopes"], second["expires_at"]) == ("clerk", ["memories"], first["expires_at"])
    (third,) = org.run_cli_json("adam", "keys", "rotate", second["id"], "--grace-seconds", "0")
    wait_until(lambda: [get_status(org, key["secret"]) for key in (first, second, third)] == [200, 401, 200])
    org.run_cli("adam", "keys", "revoke", first["id"])
    wait_until(lambda: get_status(org, first["secret"]) == 401)
    assert [key["id"] for key in org.run_cli_json("adam", "keys", "list") if key.get("agent")] == [third["id"]]
    assert {event["decided_by"] for event in org.wait_for_events("kind=revoke_key", 3)} == {"adam"}


def test_an_expired_key_is_unknown(org: Org) -> None:
    assert (
        get_status(
            org, assert_success(org.request_as("adam", "POST /v1/keys", {"agent": "old", "expires_at": 1}))["secret"]
        )
        == 401
    )


def test_bad_names_are_errors(org: Org) -> None:
    for name in ("", "*", "a:b", "Acme", "x" * 65):
        assert org.request_as("staff", "POST /v1/orgs", {"org": name}).status_code == 400
    assert org.request_as("staff", "POST /v1/keys", {"org": "missing", "agent": "a"}).status_code == 404
    assert org.request_as("adam", "POST /v1/keys", {"person": "stranger"}).status_code == 404
    assert org.request_as("adam", "POST /v1/keys", {"agent": "a", "scopes": ["all"]}).status_code == 400
    for member in ({"role": "king"}, {"role": "member", "email": "a@example.com\r\nBcc: b@example.com"}):
        assert org.request_as("adam", "PUT /v1/members/new", dict(member)).status_code == 400
    assert org.edge.request("GET", "/v1/orgs", key=AGENT_KEY).status_code == 403


def test_members_are_returned_in_pages_of_500_which_the_command_follows(deployment: Deployment, org: Org) -> None:
    rows = ", ".join(f"('{org.name}', 'p{number}', 'member', '')" for number in range(600))
    deployment.execute_sql(f"INSERT INTO members VALUES {rows}")
    assert len(assert_success(org.request_as("adam", "GET /v1/members"))["members"]) == 500
    assert len({row["person"] for row in org.run_cli_json("adam", "members", "list")}) == 604


def test_staff_create_and_list_organisations_by_command(sqlite_deployment: Deployment) -> None:
    org = Org(sqlite_deployment.edge)
    name = f"org-{generate_id()}"
    org.run_cli("staff", "orgs", "create", name)
    assert name in org.run_cli("staff", "orgs", "list")
    assert org.run_cli("olga", "orgs", "list").split() == ["ORG", org.name]


def test_an_export_holds_one_persons_memories_plans_and_events(org: Org) -> None:
    org.populate_tables("heron")
    org.create_memory("I like tea", person="ben")
    Org(org.edge).create_memory("A namesake in another organisation")
    rows = org.run_cli_json("staff", "people", "export", "ana", "--org", org.name)
    assert {row["in"] for row in rows} >= {"memories", "plans", "events"}
    assert {(row["record"]["org"], row["record"]["person"]) for row in rows} == {(org.name, "ana")}
    assert len(org.run_cli_json("adam", "people", "export", "ana")) >= len(rows)


def test_erasing_a_person_leaves_their_name_only_in_their_membership(deployment: Deployment, org: Org) -> None:
    org.populate_tables("heron")
    org.create_memory("I like tea", person="ben")
    other_org = Org(deployment.edge)
    other_org.create_memory("I like coffee")
    assert_success(org.request_as("ana", "POST /v1/memories", {"text": "Dock nine", "source": "document"}))
    org.wait_for_events("kind=propose", 2)
    org.run_cli("adam", "people", "erase", "ana")
    for table in ("plans", "provenance", "reports", "refusals", "notes"):
        assert deployment.execute_sql(f"SELECT COUNT(*) FROM {table} WHERE org = '{org.name}'") == "0", table
    for table in ("memories", "memory_versions", "memory_words"):
        assert deployment.execute_sql(f"SELECT COUNT(DISTINCT id) FROM {table} WHERE org = '{org.name}'") == "1", table
    assert (org.search_memories("tea", "ben"), other_org.search_memories("coffee")) == (
        ["I like tea"],
        ["I like coffee"],
    )
    assert len(org.wait_for_events("kind=block")) == 1
    assert [event for event in org.wait_for_events("") if "ana" in event.values()] == []
