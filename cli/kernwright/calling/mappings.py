"""A spec that is given as a mapping. It becomes a file, so that its errors have a place that the user can open."""

from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import yaml

from kernwright.cache import cached
from kernwright.errors import UsageError

_NAME = "mapping.yaml"


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            self.alias_key = None  # Or the text would take the place of the mapping that holds it, in an alias.
            return self.represent_scalar("tag:yaml.org,2002:str", str(data), "|" if "\n" in data else None)
        if isinstance(data, Real) and not isinstance(data, bool):  # NumPy's numbers too.
            data = int(data) if isinstance(data, Integral) else float(data)
        return super().represent_data(dict(data) if isinstance(data, Mapping) and type(data) is not dict else data)


def saved(spec: Mapping[str, Any]) -> Path:
    try:
        text = yaml.dump(spec, Dumper=_Dumper, sort_keys=False, width=2**20, encoding="utf-8")
    except yaml.representer.RepresenterError as error:
        fix = "use only mappings, lists, text and numbers"
        raise UsageError(f"a spec cannot hold {error.args[1]!r}\n  fix: {fix}") from None
    return cached((_NAME, text), lambda folder: (folder / _NAME).write_bytes(text)) / _NAME
