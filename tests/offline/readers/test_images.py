import numpy as np
import pytest
from PIL import Image
from support.own_data import contents, read, write_images


@pytest.fixture
def folder(tmp_path):
    for client in "abc":
        write_images(tmp_path / client)
    return tmp_path


def test_clients_agree_on_size_and_colours_and_strays_are_skipped(folder):
    write_images(folder / "d", size=(300, 20), mode="L")
    (folder / "d/ant/Thumbs.db").write_bytes(b"\0")
    (folder / "d/ant/._0.png").write_bytes(b"\0")
    Image.fromarray(np.full((6, 8), 40 * 256, dtype=np.uint16)).save(folder / "d/ant/0.png")
    clients = read(folder)
    assert clients.data["a"].x.shape == (6, 3, 6, 8)
    assert clients.data["a"].labels.tolist() == ["ant", "ant", "bee", "bee", "cow", "cow"]
    assert contents(clients)["d"] == contents(clients)["a"]


def test_a_damaged_image_is_left_out_and_named(folder):
    without = contents(read(folder))
    image = write_images(folder / "d") / "bee/1.png"
    image.write_bytes(image.read_bytes()[:45])
    (folder / "e").mkdir()
    clients = read(folder)
    assert len(clients.data.pop("d").x) == 5
    assert any("left out: d/bee/1.png" in note for note in clients.notes)
    assert "no images" in clients.unfit["e"]
    assert contents(clients) == without


def test_one_tree_is_a_central_data_set_and_large_images_shrink(tmp_path):
    clients = read(write_images(tmp_path, size=(256, 128), mode="L"))
    assert clients.central
    assert [each.x.shape for each in clients.data.values()] == [(6, 1, 32, 64)]
    assert clients.notes == ["Images are scaled down to 64x32 pixels."]
