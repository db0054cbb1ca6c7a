"""Says in one phrase what is wrong with a request that a person wrote. It names the field, and quotes no value."""

from pydantic import ValidationError


def explain(error: ValidationError) -> str:
    # Of the forms that a field may have, the one that was come closest to has the longest path.
    found = max(error.errors(), key=lambda each: len(each["loc"]))
    place = ".".join(str(part) for part in found["loc"] if part != "str" and "[" not in str(part))
    if found["type"] == "extra_forbidden":
        return f"{place} is not a known key. Remove it"
    if found["type"] == "missing":
        return f"{place} is missing"
    return f"{place}: {found['msg'].removeprefix('Value error, ')}".removeprefix(": ")
