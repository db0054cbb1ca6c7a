"""The `format` values that are validated, and grammar rules for pydantic's formats, which llguidance lacks."""

from datetime import datetime, time, timedelta
from ipaddress import IPv4Interface, IPv4Network, IPv6Interface, IPv6Network
from typing import Any

import pydantic
from jsonschema import FormatChecker

_UUID = "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-%d[0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12}$"
_UUID_VERSIONS = (1, 3, 4, 5, 6, 7, 8)

# The subschema that the grammar enforces for a string of each format.
GRAMMAR_RULES: dict[str, dict[str, Any]] = {
    **{f"uuid{version}": {"pattern": _UUID % version} for version in _UUID_VERSIONS},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}
# llguidance does not support `format` on an object's keys, so these patterns stand in for it.
KEY_PATTERNS = {
    **{f"uuid{version}": _UUID % version for version in _UUID_VERSIONS},
    "uuid": "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
    "date": "^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])$",
}

_TYPES: dict[str, Any] = {
    **{f"uuid{version}": getattr(pydantic, f"UUID{version}") for version in _UUID_VERSIONS},
    "time": time,
    "duration": timedelta,
    "uri": pydantic.AnyUrl,
    "ipvanyaddress": pydantic.IPvAnyAddress,
    "ipvanyinterface": pydantic.IPvAnyInterface,
    "ipvanynetwork": pydantic.IPvAnyNetwork,
    "ipv4interface": IPv4Interface,
    "ipv4network": IPv4Network,
    "ipv6interface": IPv6Interface,
    "ipv6network": IPv6Network,
}

# The formats are listed explicitly, so that validation does not depend on which optional packages are installed.
CHECKER = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])


@CHECKER.checks("date-time", ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


def _register_format(name: str, kind: Any) -> None:
    adapter = pydantic.TypeAdapter(kind, config={"defer_build": True})

    @CHECKER.checks(name, ValueError)
    def parses(value: object) -> bool:
        return not isinstance(value, str) or adapter.validate_python(value) is not None


for _name, _kind in _TYPES.items():
    _register_format(_name, _kind)
