import pytest

from seqlab.experiments import demo


@pytest.mark.slow
def test_the_demo_prints_its_table_and_pronunciations(tmp_path, capsys):
    demo.main(tmp_path, "smoke")
    lines = capsys.readouterr().out.splitlines()
    for start in (*demo.ROWS, *demo.WORDS):
        assert sum(line.startswith(start) for line in lines) == 1
