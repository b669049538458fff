"""The builders download from a server on loopback, which has files laid out as the publishers' are."""

import functools
import gzip
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
import threading

import pytest

READ = """
import json, sys
from seqlab.data import builders, parallel
builders.Multi30k.url, builders.Iwslt14.url = sys.argv[1], sys.argv[1] + "/de-en.tgz"
read = lambda split: list(parallel.read_sides(sys.argv[2], split, source="de", target="en").rows())
print(json.dumps({split: read(split) for split in ("train", "valid", "test")}))
"""


@pytest.fixture
def served(tmp_path):
    """Gives the server's folder, and a function that reads an entry in a process with a TFDS folder of its own."""
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def read(name):
            environment = {**os.environ, "TFDS_DATA_DIR": str(tmp_path / "tfds"), "no_proxy": "127.0.0.1"}
            command = [sys.executable, "-c", READ, f"http://127.0.0.1:{server.server_port}", name]
            return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

        yield folder, read
        server.shutdown()


def test_multi30k_keeps_its_order_and_its_case(served):
    folder, read = served
    for stem in ("train", "val", "test_2016_flickr"):
        for side in ("de", "en"):
            text = "".join(f"Größe\t{stem} {side} {n}.\n" for n in range(30)) + "\n" * (side == "en")
            (folder / f"{stem}.{side}.gz").write_bytes(gzip.compress(text.encode()))
    stems = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
    assert read("tfds:multi30k") == {
        split: [[f"Größe {stem} de {n}.", f"Größe {stem} en {n}."] for n in range(30)] for split, stem in stems.items()
    }


def test_iwslt14_is_filtered_tokenised_and_split_as_published(served):
    folder, read = served
    head = ["<url>http://x</url>", "<keywords>a, b</keywords>", "<talkid>1</talkid>", "<title>Der Titel</title>"]
    odd = {"de": ["eins zwei drei vier", "w " * 51, ""], "en": ["one two", "w " * 51, "word"]}
    files = {f"train.tags.de-en.{side}": [*head, *odd[side], *(f"Satz {n}!" for n in range(2, 48))] for side in odd}
    names = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]
    for number, name in enumerate(names):
        for side, text in (("de", f' Ja, "Über" {number}? '), ("en", "It’s R&D")):
            files[f"IWSLT14.{name}.de-en.{side}.xml"] = ["<doc>", "<title>no</title>", f'<seg id="1">{text}</seg>']
    with tarfile.open(folder / "de-en.tgz", "w:gz") as archive:
        for name, lines in files.items():
            entry, content = tarfile.TarInfo(f"de-en/{name}"), "\n".join(lines).encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    found = read("tfds:iwslt14")
    assert [de for de, _ in found["train"]] == ["der titel", *(f"satz {n} !" for n in range(2, 48) if n % 23)]
    assert found["valid"] == [["satz 23 !"] * 2, ["satz 46 !"] * 2]
    assert found["test"] == [[f"ja , &quot; über &quot; {n} ?", "it &apos;s r &amp; d"] for n in range(5)]
