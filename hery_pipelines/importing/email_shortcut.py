"""Validates ordinary e-mail addresses as `EmailStr` does, but asks it only once about each domain."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import EmailStr

KNOWN_DOMAINS = 20_000
LONGEST_ADDRESS = 64
"""Within this, no limit on the length of an address or its parts applies."""
# A word with a capital is left out, since one such as Postmaster is put in lower case.
_ORDINARY = re.compile(r"(?![a-z]*+[A-Z][A-Za-z]*+@|\.)[A-Za-z0-9_+.-]++(?<!\.)@([a-z0-9.-]++)").fullmatch


def with_email_shortcut(schema: Any) -> Any:
    """Returns a copy of a field's core schema in which `EmailStr` takes the short cut."""
    if schema["type"] in ("default", "nullable", "function-before", "function-after", "function-wrap"):
        schema = {**schema, "schema": with_email_shortcut(schema["schema"])}
        function = schema.get("function", {}).get("function")
        if getattr(function, "__self__", None) is EmailStr:
            schema["function"] = {**schema["function"], "function": _shortcut(function)}
    return schema


def _shortcut(validate: Callable[[str], str]) -> Callable[[str], str]:
    @lru_cache(KNOWN_DOMAINS)
    def is_kept(domain: str) -> bool:
        try:
            return validate(f"a@{domain}") == f"a@{domain}"
        except ValueError:
            return False

    def validate_quickly(address: str) -> str:
        found = _ORDINARY(address) if len(address) <= LONGEST_ADDRESS and ".." not in address else None
        return address if found and is_kept(found[1]) else validate(address)

    return validate_quickly
