import pytest

from seqlab import UserError, registry
from seqlab.experiments.tables.plan import BUILT_IN, read_table

START = '[[row]]\nname = "start"\n'
TUNED = '[[row]]\nname = "{}"\nfrom = "start"\nflags = "{}"\n'


def read(tmp_path, text, scale="cpu"):
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    return read_table(str(tmp_path / "mine.toml"), scale)


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        (name, scale)
        for name in registry.TABLES
        for scale in (("smoke", "gpu") if name == "recipes" else ("smoke", "cpu", "gpu", "paper"))
    ],
)
def test_every_cell_has_a_config_at_every_scale(name, scale):
    table = read_table(name, scale)
    sizes = {config.choices.size for cell in table.cells for config in cell.configs}
    assert sizes == {{"smoke": "tiny", "paper": "small" if name == "losses" else "paper"}.get(scale, "small")}
    assert any(cell.published for cell in table.cells) or name == "losses"
    advised = (BUILT_IN / "corpora.toml").read_text()
    for path in {path for cell in table.cells for path in cell.flags.get("data.path", ())}:
        assert path.startswith("tfds:") or f"\n{path} = " in advised


def test_the_losses_table_has_every_general_loss():
    found = {config.choices.loss for cell in read_table("losses", "cpu").cells for config in cell.configs}
    assert found == registry.LOSSES.keys() - {"hard_attention", "ctc", "likelihood"}


def test_a_row_overrides_its_column_and_a_scale_overrides_its_own_level(tmp_path):
    text = """\ufeffseeds = 1\r
        [cpu]
        flags = "--train.steps=1 --train.buckets=1 --train.log_every=1"
        tuning = "--train.steps=7"
        [[column]]
        name = "a"
        flags = "--train.steps=2 --train.buckets=2"
        [[row]]
        name = "start"
        flags = "--train.steps=3 --model.tie_embeddings"
        cpu.flags = "--train.steps={4, 5}"
        gpu.flags = "--train.steps=6"
    """
    start, more = read(tmp_path, text + TUNED.format("more", "")).cells
    found = [(c.train.steps, c.train.buckets, c.train.log_every) for c in start.configs]
    assert found == [(4, 2, 1), (5, 2, 1)]
    assert more.flags == {"train.steps": ("7",)}


@pytest.mark.parametrize("name", ["bso", "losses", "mixer"])
def test_no_fine_tuned_row_can_stop_before_its_rivals(name):
    tuned = [config for cell in read_table(name, "cpu").cells if cell.parent for config in cell.configs]
    assert {config.train.patience for config in tuned} == {0}


def test_a_fine_tuned_row_is_tested_against_as_many_updates_of_cross_entropy(tmp_path):
    rows = [("short", "--train.steps=5"), ("long", "--train.steps=9"), ("risk", "--loss=risk --train.steps=9")]
    cells = read(tmp_path, START + "".join(TUNED.format(*row) for row in rows)).cells
    assert [cell.baseline for cell in cells] == ["", "start", "start", "long"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no \\[\\[row"),
        ("title = ", "mine.toml: Invalid value"),
        ("[row]\nname = 'a'", "starts with \\[\\[row"),
        (START * 2, "Two rows are named start"),
        (START + "flag = ''", "no key flag. Did you mean flags"),
        (START + "gpu.flag = ''", "no key flag"),
        ("seeds = '3'\n" + START, "must be a whole number"),
        ("seeds = 0\n" + START, "at least 1"),
        ("[gpu]\n" + START, "no --scale=cpu, only gpu"),
        (START + "flags = '--train.stepz=1'", "In start: --train.stepz is not a flag"),
        (START + "flags = '--train.steps={1,x}'", "expected a whole number"),
        (START + "flags = '--train.steps 1'", "Did not expect '1'"),
        (START + "flags = '--seed=1'", "Use seeds"),
        (START + "flags = '--data.prefix=\"a'", "No closing quotation"),
        (START + "test = '--train.steps=1'", "no effect on a trained run"),
        (START + "show = ['blue']", "Did you mean bleu"),
        (START + "show = ['minutes']\nflags = '--train.steps={1,2}'", "must be a metric"),
        (START + "columns = ['x']", "names the column x"),
        (TUNED.format("a", "") + START, "must name a row above"),
        (START + TUNED.format("risk", "--loss=risk --train.steps=9"), "--loss=xent --train.steps=9"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
