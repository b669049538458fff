import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from seqlab import UserError
from seqlab.contracts.task import SPLITS
from seqlab.data.pictures import read_picture
from seqlab.data.tasks.captioning import Captioning, CaptioningConfig

GREYS = np.array([[0, 60, 120], [180, 240, 255]], np.uint8)
GREY = Image.fromarray(GREYS)


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return {"exif": exif}


@pytest.mark.parametrize(
    ("picture", "name", "options"),
    [
        (GREY, "a.png", {}),
        (GREY.convert("P"), "a.gif", {}),
        (GREY.convert("CMYK"), "a.tif", {}),
        (Image.fromarray(GREYS.astype(np.uint16) * 257), "a.png", {}),
        (Image.merge("RGBA", [*Image.new("RGB", GREY.size).split(), Image.fromarray(255 - GREYS)]), "a.png", {}),
        (Image.fromarray(np.where(GREYS == 255, 7, GREYS)).convert("P"), "a.png", {"transparency": 7}),
        (Image.fromarray(np.rot90(GREYS)), "a.png", turned(6)),
        (Image.fromarray(GREYS[:, ::-1]), "a.webp", {**turned(2), "lossless": True}),
        (GREY, "named wrongly.jpg", {"format": "PNG"}),
    ],
)
def test_every_mode_and_orientation_gives_what_a_viewer_shows(tmp_path, picture, name, options):
    picture.save(tmp_path / name, **options)
    np.testing.assert_array_equal(read_picture(tmp_path / name), np.stack([GREYS] * 3, axis=-1))


def test_a_damaged_or_huge_picture_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    (tmp_path / "page.jpg").write_text("<html>")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    for name, message in (("cut.jpg", "truncated"), ("page.jpg", "cannot identify"), ("huge.png", "the limit")):
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            read_picture(tmp_path / name)


def test_captions_lose_case_and_punctuation():
    found = Captioning().prepare_target("\"A dog's T-shirt, size 1.5 -- (red) ; the cat 's toy.\"")
    assert found == "a dog's t-shirt size 1.5 red the cat 's toy" == Captioning().prepare_target(found)


def test_coco_s_validation_set_is_the_test_set(tmp_path):
    (tmp_path / "annotations").mkdir()
    for part, count in (("train2017", 40), ("val2017", 3)):
        images = [{"id": 7 * n, "file_name": f"{n}.jpg"} for n in range(count)]
        notes = [{"image_id": 7 * n, "caption": text} for text in ("A cat.\n", "One  cat") for n in range(count)]
        (tmp_path / f"annotations/captions_{part}.json").write_text(
            json.dumps({"images": images, "annotations": notes})
        )
    train, valid, test = (Captioning().read(CaptioningConfig(str(tmp_path)), split) for split in SPLITS)
    assert (len(train), len(valid), test[2]) == (38, 2, (str(tmp_path / "val2017/2.jpg"), ("a cat", "one cat")))
    (tmp_path / "annotations/captions_val2017.json").write_text('{"images": []}')
    with pytest.raises(UserError, match="lacks or misuses 'annotations'"):
        Captioning().read(CaptioningConfig(str(tmp_path)), "test")
