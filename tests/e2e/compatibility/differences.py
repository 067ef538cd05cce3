"""Compares a released JSON value with the current one. Additions are compatible."""

from collections.abc import Iterator


def find_differences(released: object, current: object, path: str = "") -> Iterator[str]:
    """Yields each value of `released` that `current` lacks or changes. Objects may gain keys, but lists must match."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            if key in current:
                yield from find_differences(value, current[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} was removed"
    elif isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        for index, (released_item, current_item) in enumerate(zip(released, current, strict=True)):
            yield from find_differences(released_item, current_item, f"{path}/{index}")
    elif released != current:
        yield f"{path} changed from {released!r} to {current!r}"
