import csv
import io
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqlab import UserError
from seqlab.contracts.task import SPLITS
from seqlab.data.manifest import Entry, read_manifest, select
from seqlab.data.speech_corpora import read_entries
from seqlab.data.text import clean

CLEAN = 'path\ttext\tsplit\nclips/a  b.wav\t"Stop," she said\ttrain\nclips/é.wav\tyes\tvalid\n'


def read(folder, text, name="manifest.tsv"):
    (folder / name).write_bytes(text.encode())
    return [(str(entry.path.relative_to(folder)), entry.text, entry.split) for entry in read_manifest(folder / name)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("path\ttext\tsplit", "\n Path \tTEXT\tSplit").replace("valid\n", " Dev\n\t\t\n\n"),
        CLEAN.replace("\n", "\t\t\n"),
        CLEAN.replace('"Stop," she said', '"""Stop,"" she said"'),
        CLEAN.replace("she said", "she\u2028said").replace("/é", "\\é"),
        unicodedata.normalize("NFD", CLEAN),
        "My recordings\n\n" + CLEAN,
        CLEAN.replace('"Stop," she said', '"""Stop,""\tshe\nsaid"'),
        'split,notes,path,text\ntrain,,clips/a  b.wav,"""Stop,"" she\nsaid"\n,,,\nval,x, clips/é.wav, yes',
        'path;text;split\nclips/a  b.wav;"""Stop,"" she said";train\nclips/é.wav;yes;valid',
    ],
)
def test_a_manifest_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "é.wav").touch()
    assert read(tmp_path, text) == [("clips/a  b.wav", '"Stop," she said', "train"), ("clips/é.wav", "yes", "valid")]


@given(st.lists(st.text("a ,;\"'", max_size=8), min_size=1, max_size=4), st.sampled_from("\t,;"))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, texts, delimiter):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([("path", "text", "split"), *(("a", t, "test") for t in texts)])
    assert read(tmp_path_factory.mktemp("m"), saved.getvalue()) == [("a", clean(text), "test") for text in texts]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("a.wav\tyes\ttrain", "needs a header"),
        ("path,text,split\na.wav,yes, please,train", "line 2: 4 columns"),
        ("path\ttext\tsplit\n\na.wav\tyes", "line 3: 2 columns"),
        ("path,text,split\na.wav,yes,train\na.wav,yes,test", "line 3: a.wav is in both train and test"),
        ("path,text,split\na.wav,yes,", "line 2: the split is blank"),
        ('path,text,split\na.wav,"yes,train\nb.wav,no,train', "line 3: unexpected end"),
    ],
)
def test_a_broken_manifest_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("speakers", [4, 40])
def test_validation_is_held_out_by_speaker_if_there_are_enough(speakers):
    def entries(root):
        names = [(f"{root}/{n % speakers}/{n}.wav", str(n % speakers)) for n in range(400)]
        return [Entry(Path(name), text, "train", group) for name, group in names for text in "ab"]

    train, valid = (select(entries("/here"), split) for split in ("train", "valid"))
    assert (len(train), len(valid), valid[0].references) == (380, 20, ("a", "b"))
    heard = [{Path(example.source).parent for example in part} for part in (train, valid)]
    assert heard[0].isdisjoint(heard[1]) == (speakers == 40)
    assert [example.source.replace("/moved", "/here") for example in select(entries("/moved"), "valid")] == [
        example.source for example in valid
    ]


def test_a_quote_that_closes_rows_later_swallows_none(tmp_path):
    found = read(tmp_path, 'path\ttext\tsplit\na\t"Well\ttrain\nb\tno."\ttrain')
    assert found == [("a", '"Well', "train"), ("b", 'no."', "train")]


def test_a_folder_for_each_word_is_not_held_out_whole():
    entries = [Entry(Path(f"{n % 30}/{n}.wav"), str(n % 30), "train", str(n % 30)) for n in range(600)]
    assert len({example.references for example in select(entries, "train")}) == 30


def test_librispeech_s_subsets_are_the_splits(tmp_path):
    def add(subset):
        (chapter := tmp_path / "LibriSpeech" / subset / "7" / "8").mkdir(parents=True)
        (chapter / "7-8.trans.txt").write_text(f"7-8-0000 IN {subset}")

    for subset in ("train-clean-100", "train-other-500", "dev-clean", "test-clean"):
        add(subset)
    found = [[example.references[0] for example in select(read_entries(tmp_path, split), split)] for split in SPLITS]
    assert found == [["IN train-clean-100", "IN train-other-500"], ["IN dev-clean"], ["IN test-clean"]]
    add("test-other")
    with pytest.raises(UserError, match="2 test sets"):
        read_entries(tmp_path, "test")
    assert read_entries(tmp_path / "LibriSpeech" / "test-other", "test")[0].path.name == "7-8-0000.flac"


@pytest.mark.parametrize(("name", "start"), [("librispeech", "HE HOPED THERE"), ("ljspeech", "in being compar")])
def test_the_publishers_own_layouts(corpora, name, start):
    entries = read_entries(corpora(name), "test")
    assert [entry.path.is_file() for entry in entries] == [True] * 4
    assert entries[0].text.startswith(start)
