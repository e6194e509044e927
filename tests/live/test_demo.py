from tests.support import cli, cli_rows


def test_the_demo_stops_a_loop_and_tunes_a_fleet_that_it_calls_simulated(tmp_path):
    result = cli("demo", "--store", tmp_path)
    assert result.exit_code == 0
    for expected in ["stopped: STALL_NO_STATE_CHANGE after 3 calls", "simulated", "Stall rate", "STALL_CYCLE"]:
        assert expected in result.stdout
    assert "call 4" not in result.stdout
    [recommended] = [row for row in cli_rows("tune", "--store", tmp_path) if row["recommended"]]
    assert f"Recommended: max_stalls = {recommended['max_stalls']}" in result.stdout
    assert cli_rows("sql", "SELECT count(*) AS n FROM runs WHERE complete", "--store", tmp_path) == [{"n": 1000}]
