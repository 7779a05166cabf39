import ast
from collections import Counter

from tests.support.paths import ROOT


def test_a_class_name_is_defined_once():
    names = Counter(
        node.name
        for package in ("dicom_node", "pipelines", "storage")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    assert names and [name for name, count in names.items() if count > 1] == []
