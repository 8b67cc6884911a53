import re
from pathlib import Path

import streamopt as so


def test_the_stub_lists_exactly_the_names_that_load():
    declared = re.findall(r" as (\w+)$", Path(so.__file__ + "i").read_text(), re.MULTILINE)
    assert sorted(declared) == dir(so)
    assert all(callable(getattr(so, name)) for name in declared)
