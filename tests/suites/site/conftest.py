import pytest


@pytest.fixture(params=[pytest.param("native", marks=pytest.mark.native), "commands"])
def contact(request):
    return f"slurm:transport={request.param}"
