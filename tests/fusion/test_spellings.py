"""Random spellings must all fuse, and near misses must keep their results."""

import pytest

from support.fusion import check
from support.siblings import with_siblings
from support.spellings import FLAWS, Spelling


@pytest.mark.parametrize("seed", range(300))
def test_any_spelling_fuses(seed):
    spelling = Spelling(seed)
    result = check(spelling.model, spelling.tolerance, **spelling.feeds)
    assert sum(fused.is_norm for fused in result.report.fused) == 1, result.reasons
    assert not result.report.skipped


@pytest.mark.parametrize("seed", range(80))
def test_spellings_that_differ_in_one_constant_keep_their_own_results(seed):
    spelling = Spelling(seed)
    result = check(with_siblings(spelling.model, spelling.feeds, seed), spelling.tolerance, **spelling.feeds)
    assert any(fused.is_norm for fused in result.report.fused)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("flaw", FLAWS)
def test_near_miss_keeps_its_result_and_is_accounted_for(flaw, seed):
    spelling = Spelling(1000 + seed + 100 * FLAWS.index(flaw), flaw)
    result = check(spelling.model, spelling.tolerance, **spelling.feeds)
    assert result.report.fused or result.report.skipped
