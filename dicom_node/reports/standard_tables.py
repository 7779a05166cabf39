"""highdicom's table of the standard's modules, parsed only as far as it is used.

The whole is 22 MB of JSON, which every process would parse for its first report and then keep.
"""

import json
import mmap
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import highdicom
from highdicom import _standard_utils, base, image

TABLE = Path(highdicom.__file__).parent / "_standard" / "module_attribute_map.json"
_KEY = re.compile(rb'\n  "([^"]+)": ')  # only the modules' names are indented by two spaces


class ModuleTable(Mapping[str, Any]):
    def __init__(self) -> None:
        with TABLE.open("rb") as file:
            self._text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        keys = list(_KEY.finditer(self._text))
        ends = [*(key.start() for key in keys[1:]), self._text.rfind(b"}")]
        self._spans = {k[1].decode(): slice(k.end(), e) for k, e in zip(keys, ends, strict=False)}
        self._parsed: dict[str, Any] = {}

    def __getitem__(self, module: str) -> Any:
        if module not in self._parsed:
            self._parsed[module] = json.loads(self._text[self._spans[module]].rstrip(b",\r\n"))
        return self._parsed[module]

    def __contains__(self, module: object) -> bool:
        return module in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)


@cache
def load_on_demand() -> None:
    """If highdicom lays its table out differently, it is left to load the whole."""
    if TABLE.is_file() and (table := ModuleTable()):
        for user in (_standard_utils, base, image):
            vars(user)["get_module_attribute_map"] = lambda: table
