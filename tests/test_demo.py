import pytest

from seqlab.experiments import demo


@pytest.mark.slow
def test_the_demo_prints_its_table_and_pronunciations(tmp_path, capsys):
    demo.main(tmp_path, {"size": "tiny", "train.steps": 30, "devices": 1})
    lines = capsys.readouterr().out.splitlines()
    for start in (*demo.STAGES, *demo.WORDS):
        assert sum(line.startswith(start) for line in lines) == 1
