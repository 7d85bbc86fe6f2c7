"""The study's image sets, from archives that hold real samples in their publishers' formats."""

import io
import os
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

from harness import image_archives as archives
from harness.tasks import plan_in, task_in
from seedsweep_core.errors import InputError

RESNET = {"model": "resnet18", "dataset": "cifar10"}


@pytest.fixture(scope="module")
def cifar(shared):
    with np.load(shared / "data/cifar10-sample.npz") as sample:
        return [
            (sample[f"x_{s}"][:n], sample[f"y_{s}"][:n]) for s, n in (("train", 200), ("test", 50))
        ]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr("urllib.request.urlopen", None)  # All is at hand.

    def splits(dataset, **params):
        arrays = task_in(tmp_path, RESNET | {"dataset": dataset, "params": params}).arrays
        columns = arrays["inputs"].transpose(0, 2, 3, 1), arrays["targets"]
        parts = (np.split(column, arrays["borders"][:2]) for column in columns)
        return *zip(*parts, strict=True), arrays

    return splits


def pairs(*parts):
    return sorted((x.tobytes(), y) for part in parts for x, y in zip(*part, strict=True))


def nearest(pixels, size):
    rows, columns = (((np.arange(size) + 0.5) * n / size).astype(int) for n in pixels.shape[:2])
    return pixels[rows][:, columns]


@pytest.mark.parametrize(
    ("name", "write", "red"),
    [
        ("cifar10", archives.write_cifar10, (0.4914, 0.2470)),
        ("cifar100", archives.write_cifar100, (0.5071, 0.2673)),
    ],
)
def test_cifar_keeps_its_test_set_and_validates_on_a_tenth(name, write, red, cifar, read, tmp_path):
    write(tmp_path, *cifar)
    train, validation, test, arrays = read(name)
    assert pairs(test) == pairs(cifar[1])
    assert pairs(train, validation) == pairs(cifar[0])
    assert np.bincount(validation[1]).tolist() == [2] * 10
    assert [arrays[key][0, 0, 0] / 255 for key in ("mean", "scale")] == pytest.approx(red)
    larger = Image.fromarray(cifar[1][0][0]).resize((64, 64), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(read(name, image_size=64)[2][0][0], larger)


def test_the_tests_batches_are_pickles_of_numpy_arrays(cifar):
    images, labels = cifar[1]
    batch = pickle.loads(archives.cifar_batch(images, labels=labels), encoding="bytes")
    assert (batch[b"data"].shape, batch[b"labels"]) == ((50, 3072), labels.tolist())
    np.testing.assert_array_equal(batch[b"data"][7, :1024], images[7, :, :, 0].ravel())


def test_flowers_trains_on_the_official_test_set(shared, read, tmp_path):
    files = sorted((shared / "data/flowers-sample").glob("*/*.jpg"))[::20]
    labels = [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    numbers = {"trnid": [9, 1], "valid": [4, 6], "tstid": [2, 3, 5, 7, 8, 10]}
    archives.write_flowers(tmp_path, files, labels, **numbers)
    train, validation, test, _ = read("oxford-flowers")
    assert [part[1].tolist() for part in (train, validation, test)] == [
        [0, 1, 2, 3, 3, 4],
        [1, 2],
        [0, 4],
    ]
    expected = Image.open(files[8]).resize((224, 224), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(test[0][1], expected)
    archives.write_flowers(tmp_path, files[:9], labels, **numbers)
    with pytest.raises(InputError, match=r"setid.mat names images that 102flowers.tgz"):
        read("oxford-flowers")


def test_uc_merced_is_split_by_class_and_resized_whatever_its_shape(cifar, read, tmp_path):
    images, labels = (column[:100] for column in cifar[0])
    images = [image[: 32 - 4 * (n % 2)] for n, image in enumerate(images)]
    archives.write_uc_merced(tmp_path, images, [f"class{label}" for label in labels])
    *parts, _ = read("uc-merced")
    assert [np.bincount(part[1]).tolist() for part in parts] == [[7] * 10, [1] * 10, [2] * 10]
    assert pairs(*parts) == pairs(([nearest(image, 224) for image in images], labels))


@pytest.mark.parametrize("roots", [["cifar10"], ["./any/name"], ["cifar10_2", "cifar10"]])
def test_the_studys_own_splits_are_kept(roots, cifar, read, tmp_path):
    (x, y), test = cifar
    given = {"train": (x[:30], y[:30]), "val": (x[30:50], y[30:50]), "test": test}
    contents = {
        f"{root}/{split}/{label}/{hidden}{n}.png": b"" if hidden or root != roots[-1] else png
        for split, part in given.items()
        for n, (image, label) in enumerate(zip(*part, strict=True))
        for png in [archives.encoded(image, "PNG")]
        for root in roots
        for hidden in ("", "._")
    }
    archives.write_tar(tmp_path / "cifar10-splits.tar.gz", contents)
    assert [*map(pairs, read("cifar10-study")[:3])] == [*map(pairs, given.values())]


def test_one_of_several_splits_is_never_guessed(read, tmp_path):
    contents = {f"split{n}/train/a/1.png": b"" for n in (1, 2)}
    archives.write_tar(tmp_path / "cifar10-splits.tar.gz", contents)
    with pytest.raises(InputError, match="has split1, split2; unpack it"):
        read("cifar10-study")


def test_a_pickle_runs_no_code(read, tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    contents = dict.fromkeys(["c/data_batch_1", "c/test_batch"], pickle.dumps(Intruder()))
    archives.write_tar(tmp_path / "cifar-10-python.tar.gz", contents)
    with pytest.raises(InputError, match=r"data_batch_1 is not a batch of CIFAR \(it would call"):
        read("cifar10")
    assert not (tmp_path / "made").exists()


def test_an_archive_reaches_no_file_outside_itself(cifar, read, tmp_path):
    (tmp_path / "outside").write_bytes(archives.cifar_batch(cifar[1][0], labels=cifar[1][1]))
    with tarfile.open(tmp_path / "cifar-10-python.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo(str(tmp_path / "written")), io.BytesIO())
        for name in ("data_batch_1", "test_batch"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
            tar.addfile(link)
    with pytest.raises(InputError, match="not a complete tar or zip archive"):
        read("cifar10")
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_a_cut_archive_is_refused(kept, cifar, read, tmp_path):
    archives.write_cifar10(tmp_path, *cifar)
    archives.write_uc_merced(tmp_path, cifar[1][0], cifar[1][1])
    for name, file in (
        ("cifar10", "cifar-10-python.tar.gz"),
        ("uc-merced", "UCMerced_LandUse.zip"),
    ):
        os.truncate(tmp_path / file, int(kept * (tmp_path / file).stat().st_size))
        with pytest.raises(InputError, match=f"{file} is not a complete .*; download it again"):
            read(name)


def test_a_plan_reads_no_archive_and_later_knows_what_was_staged(cifar, read, tmp_path):
    archives.write_cifar10(tmp_path, *cifar)
    assert plan_in(tmp_path, RESNET, stage=False).experiments[0].ingredients["pending"] == "cifar10"
    staged = plan_in(tmp_path, RESNET)
    assert "does not have the publisher's checksum" in staged.notes[0]
    assert "pending" not in staged.experiments[0].ingredients
    assert plan_in(tmp_path, RESNET, stage=False) == staged


def test_a_folder_of_ones_own_keeps_a_name_that_the_catalogue_has(cifar, read, tmp_path):
    for n, image in enumerate(cifar[1][0][:20]):
        (tmp_path / f"cifar10/{n % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"cifar10/{n % 2}/{n}.png")
    assert read("cifar10")[0][0].shape == (14, 224, 224, 3)
    assert "cifar10 is your own folder" in plan_in(tmp_path, RESNET).notes[0]
