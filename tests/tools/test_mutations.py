import json
import subprocess
import sys

import pytest

mutations = pytest.importorskip("support.mutations")  # It needs the module `resource`.


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and caps the address space")
@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.slow)])
def test_mutated_files_give_an_error_or_a_right_result(count):
    output = subprocess.check_output([sys.executable, mutations.__file__, "0", str(count)], text=True, timeout=900)
    *findings, totals = output.splitlines()
    assert not findings
    outcomes = json.loads(totals)
    assert min(outcomes["refused"], outcomes["compared"]) > count // 20
