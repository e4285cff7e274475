import pytest

from tests.integrations.isolation import run_isolated


@pytest.mark.parametrize("scenario", ["own_cluster", "measures", "with_s3", "losing_a_node"])
def test_ray_gives_the_local_run(tmp_path, scenario):
    assert "scenario passed" in run_isolated("tests.integrations.ray_scenarios", scenario, home=tmp_path)
