import yaml
from check_corpus import main
from support.nccl_logs import nccl_log


def test_the_script_tells_right_readings_from_wrong_ones_and_from_none(tmp_path, capsys):
    assert main(tmp_path) == 1
    folder = tmp_path / "nccl-tests"
    folder.mkdir()
    (folder / "a.log").write_text(nccl_log(["a", "b"]))
    for expect, code in (({"verdict": "pass", "ranks": 16}, 0), ({"ranks": 8}, 1), ({"no_such_fact": 1}, 1)):
        (folder / "INDEX.yaml").write_text(yaml.safe_dump([{"file": "a.log", "expect": expect}]))
        assert main(tmp_path) == code
    assert "ranks: expected 8, read 16" in capsys.readouterr().out
