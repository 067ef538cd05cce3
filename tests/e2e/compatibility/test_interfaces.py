"""Nothing in a released interface is removed or changed. Additions pass, and so do reworded descriptions."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress

import pytest

from compatibility.differences import find_differences
from compatibility.interfaces import (
    SNAPSHOT_DIRECTORY,
    Deployment,
    check_config,
    read_config_keys,
    read_openapi,
    start_deployment,
)
from harness import Json, Model
from servers import wait_until

PROSE_FIELDS = {"description", "summary", "title"}
UNORDERED_FIELDS = {"required", "enum", "tags"}
#: An omitted `default` is equivalent to the zero value of the schema's type.
ZERO_VALUES: dict[str, object] = {"string": "", "boolean": False, "integer": 0, "number": 0, "array": [], "object": {}}
#: Keywords that have no effect with these values.
IMPLIED_KEYWORDS: dict[str, object] = {"properties": {}, "required": [], "default": None}
NULL_SCHEMA = {"type": "null"}


def load_snapshot(file_name: str) -> set[str]:
    return set((SNAPSHOT_DIRECTORY / file_name).read_text().splitlines())


def load_openapi_snapshot() -> Json:
    return dict(json.loads((SNAPSHOT_DIRECTORY / "openapi.json").read_text()))


def canonicalize_schema(schema: Json | bool) -> Json | bool:
    """Rewrites equivalent JSON Schema spellings to one, so that the generator does not affect the comparison."""
    if isinstance(schema, bool):
        return schema
    result = {key: value for key, value in schema.items() if key not in PROSE_FIELDS}
    for key, implied_value in IMPLIED_KEYWORDS.items():
        if key in result and result[key] == implied_value:
            del result[key]
    if isinstance(type_name := result.get("type"), str) and type_name in ZERO_VALUES:
        result.setdefault("default", ZERO_VALUES[type_name])
    if len(result.get("oneOf", [])) == 2 and NULL_SCHEMA in result["oneOf"]:
        result["anyOf"] = result.pop("oneOf")
    if "anyOf" in result:
        result["anyOf"] = sorted(map(canonicalize_schema, result["anyOf"]), key=lambda child: child == NULL_SCHEMA)
    if "properties" in result:
        result["properties"] = {name: canonicalize_schema(child) for name, child in result["properties"].items()}
    for key in result.keys() & {"items", "additionalProperties"}:
        result[key] = canonicalize_schema(result[key])
    # `{}` and `true` both accept any value.
    return result or True


def canonicalize_document(value: Json) -> Json:
    """Canonicalizes every schema, and drops empty parameter lists."""
    result: Json = {}
    for key, item in value.items():
        if key == "schema":
            result[key] = canonicalize_schema(item)
        elif key == "schemas":
            result[key] = {name: canonicalize_schema(schema) for name, schema in item.items()}
        elif key != "parameters":
            result[key] = canonicalize_document(item) if isinstance(item, dict) else item
        elif item:
            result[key] = [canonicalize_document(parameter) for parameter in item]
    return result


def normalize_openapi(value: object, field: str = "") -> object:
    """Drops prose, and converts to objects the lists that may gain items."""
    if isinstance(value, dict):
        return {
            key: normalize_openapi(item, key)
            for key, item in value.items()
            if not (key in PROSE_FIELDS and isinstance(item, str))
        }
    if not isinstance(value, list):
        return value
    if field == "parameters":
        return {f"{item['in']}:{item['name']}": normalize_openapi(item) for item in value}
    if field in UNORDERED_FIELDS:
        return dict.fromkeys(value, True)
    return [normalize_openapi(item) for item in value]


def list_request_inputs(document: Json) -> dict[tuple[str, ...], bool]:
    """Maps each operation, and each of its parameters and body fields at any depth, to whether it is required."""
    inputs: dict[tuple[str, ...], bool] = {}

    def visit_schema(schema: Json | bool, path: tuple[str, ...], references: frozenset[str] = frozenset()) -> None:
        if not isinstance(schema, dict):
            return
        if (reference := schema.get("$ref")) and reference not in references:
            visit_schema(document["components"]["schemas"][reference.split("/")[-1]], path, references | {reference})
        for child in [*schema.get("anyOf", []), *schema.get("allOf", []), schema.get("items", True)]:
            visit_schema(child, path, references)
        for name, child in schema.get("properties", {}).items():
            inputs[*path, name] = name in schema.get("required", [])
            visit_schema(child, (*path, name), references)

    for route, operations in document["paths"].items():
        for method, operation in operations.items():
            path = (f"{method} {route}",)
            inputs[path] = False
            for parameter in operation.get("parameters", []):
                inputs[*path, f"{parameter['in']}:{parameter['name']}"] = parameter.get("required", False)
            inputs[*path, "requestBody"] = operation.get("requestBody", {}).get("required", False)
            for content in operation.get("requestBody", {}).get("content", {}).values():
                visit_schema(content.get("schema", True), path)
    return inputs


def find_breaking_changes(released: Json, current: Json) -> list[str]:
    released = canonicalize_document(released)
    current = canonicalize_document(current)
    changes = list(find_differences(normalize_openapi({**released, "info": {}}), normalize_openapi(current)))
    released_inputs = list_request_inputs(released)
    for path, required in list_request_inputs(current).items():
        if required and path[:-1] in released_inputs and not released_inputs.get(path):
            changes.append(f"{' '.join(path)} became required")
    return changes


@pytest.fixture(scope="module")
def deployment(model: Model) -> Iterator[Deployment]:
    with start_deployment(model) as running:
        yield running


def test_the_http_api_is_compatible() -> None:
    assert find_breaking_changes(load_openapi_snapshot(), read_openapi()) == []


def test_no_nats_subject_is_removed(deployment: Deployment) -> None:
    assert load_snapshot("nats-subjects.txt") - deployment.read_subjects() == set()


def test_no_metric_or_label_is_removed(deployment: Deployment) -> None:
    released = load_snapshot("metrics.txt")
    # Background tasks create some metrics. After a timeout, the assertion below names the missing ones.
    with suppress(AssertionError):
        wait_until(lambda: released <= deployment.read_metrics(), 15)
    assert released - deployment.read_metrics() == set()


def test_no_configuration_key_or_value_is_removed() -> None:
    assert load_snapshot("config-keys.txt") - read_config_keys() == set()


def test_no_notice_or_language_is_removed() -> None:
    assert check_config((SNAPSHOT_DIRECTORY / "notices.toml").read_text()) == ""


def get_schema(document: Json, name: str) -> Json:
    schema: Json = document["components"]["schemas"][name]
    return schema


def get_field(document: Json, schema_name: str, field_name: str) -> Json:
    field: Json = get_schema(document, schema_name)["properties"][field_name]
    return field


def respell_nullable(field: Json) -> None:
    field["oneOf"] = field.pop("anyOf")[::-1]


def add_required_field(schema: Json) -> None:
    schema["properties"]["added"] = {"type": "string"}
    schema["required"] = [*schema.get("required", []), "added"]


def add_parameter(document: Json, *, required: bool) -> None:
    document["paths"]["/v1/plans"]["get"]["parameters"].insert(0, {"name": "a", "in": "query", "required": required})


COMPATIBLE_EDITS: dict[str, Callable[[Json], object]] = {
    "new version": lambda document: document["info"].update(version="9.0.0"),
    "reworded summary": lambda document: document["paths"]["/v1/plans"]["get"].update(summary="Reworded"),
    "new route": lambda document: document["paths"].update({"/v1/added": document["paths"]["/v1/plans"]}),
    "new response field": lambda document: add_required_field(get_schema(document, "PlanView")),
    "new optional parameter": lambda document: add_parameter(document, required=False),
    "nullable as oneOf": lambda document: respell_nullable(get_field(document, "PlanView", "schedule")),
    "omitted zero default": lambda document: get_field(document, "Schedule", "cron").pop("default"),
    "omitted empty parameters": lambda document: document["paths"]["/v1/plans"]["post"].pop("parameters"),
    "true as an empty schema": lambda document: get_schema(document, "StepView")["properties"].update(arguments={}),
}
BREAKING_EDITS: dict[str, Callable[[Json], object]] = {
    "removed route": lambda document: document["paths"].pop("/v1/plans"),
    "removed field": lambda document: get_schema(document, "PlanView")["properties"].pop("state"),
    "changed type": lambda document: get_schema(document, "PlanView")["properties"]["id"].update(type="integer"),
    "new required request field": lambda document: add_required_field(get_schema(document, "Schedule")),
    "new required parameter": lambda document: add_parameter(document, required=True),
    "required body": lambda document: document["paths"]["/v1/keys"]["post"]["requestBody"].update(required=True),
    "changed default": lambda document: get_field(document, "Schedule", "time_zone").update(default="UTC"),
    "removed null": lambda document: get_field(document, "PlanView", "schedule")["anyOf"].pop(),
    "narrowed any type": lambda document: get_field(document, "Wanted", "arguments").update(type="string"),
}


@pytest.mark.parametrize("edit_name", [*COMPATIBLE_EDITS, *BREAKING_EDITS])
def test_the_openapi_comparison_reports_only_breaking_edits(edit_name: str) -> None:
    edited = load_openapi_snapshot()
    (COMPATIBLE_EDITS | BREAKING_EDITS)[edit_name](edited)
    assert bool(find_breaking_changes(load_openapi_snapshot(), edited)) == (edit_name in BREAKING_EDITS)
