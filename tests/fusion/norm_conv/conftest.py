import pytest


@pytest.fixture
def layers(monkeypatch):
    """Makes the cost model take every candidate, and collects what it is shown."""
    shown = []
    monkeypatch.setattr("ortnorm.fusion.norm_conv._pass.choose", lambda layers: shown.append(layers) or {})
    return shown
