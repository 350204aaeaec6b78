import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from bayeszoo.data import InputError
from bayeszoo.data.catalogues import read_catalogue
from bayeszoo.data.images import centred_psf, read_image, write_fits
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

PIXELS = np.arange(20, dtype=np.uint16).reshape(4, 5) * 3000


@pytest.mark.parametrize("suffix", [".fits", ".fits.gz", ".TIF", ".png", ".npy"])
def test_values_are_read_unscaled(tmp_path, suffix):
    path = tmp_path / f"frame{suffix}"
    if "fits" in suffix:
        fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(PIXELS[None])]).writeto(path)
    elif suffix == ".npy":
        np.save(path, PIXELS)
    else:
        Image.fromarray(PIXELS).save(path)
    np.testing.assert_array_equal(read_image(path).pixels, PIXELS)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_grey_saved_in_a_colour_format_is_read_as_grey(tmp_path, mode):
    grey = (PIXELS // 256).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / "frame.png")
    np.testing.assert_array_equal(read_image(tmp_path / "frame.png").pixels, grey)


def test_colour_cubes_and_rubbish_are_named(tmp_path):
    Image.new("RGB", (5, 4), "red").save(tmp_path / "colour.png")
    fits.writeto(tmp_path / "cube.fits", np.ones((3, 4, 5)))
    (tmp_path / "text.fits").write_text("not an image")
    for name, cause in {"colour.png": "colour", "cube.fits": "cube", "text.fits": "Cannot"}.items():
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_written_images_keep_their_coordinates_and_not_their_scaling(tmp_path):
    fits.writeto(tmp_path / "in.fits", PIXELS, fits.Header({"CRVAL1": 291.03, "CD1_1": 1e-5}))
    write_fits(tmp_path / "out.fits", PIXELS - 0.5, read_image(tmp_path / "in.fits"), {})
    written = read_image(tmp_path / "out.fits")
    assert (written.header["CRVAL1"], written.header["CD1_1"]) == (291.03, 1e-5)
    np.testing.assert_array_equal(written.pixels, PIXELS - 0.5)


@given(st.integers(22, 27), st.integers(18, 26), st.integers(18, 26), st.floats(0.01, 1e5))
def test_any_psf_ends_centred_and_normalised(size, row, column, total):
    y, x = np.indices((size, size + 1))
    psf = centred_psf(total * np.exp(-((y - row / 2) ** 2 + (x - column / 2) ** 2) / 4))[0]
    assert psf.sum() == pytest.approx(1) and all(n % 2 for n in psf.shape)
    np.testing.assert_allclose(ndimage.center_of_mass(psf), np.array(psf.shape) // 2, atol=0.01)


def test_sky_is_taken_out_of_a_psf_and_wings_are_not():
    radius = np.hypot(*(np.indices((21, 21)) - 10))
    core, wings = np.exp(-(radius**2) / 3), (1 + radius**2) ** -1.2
    np.testing.assert_allclose(centred_psf(5e4 * core + 100)[0], core / core.sum(), atol=1e-9)
    np.testing.assert_allclose(centred_psf(wings)[0], wings / wings.sum())


@pytest.fixture
def galaxies():
    rng = np.random.default_rng(0)
    ra, dec, e1, e2 = rng.uniform(-0.05, 0.05, (4, 150))
    return pd.DataFrame({"RA": ra % 360, "Dec": 60 + dec, "e1": e1, "e2": e2, "weight": 2.0})


def test_text_and_fits_catalogues_agree_across_ra_zero(tmp_path, galaxies):
    galaxies.loc[3, "e1"], galaxies.loc[4, "weight"] = np.nan, 0
    galaxies.to_csv(tmp_path / "a.csv", index=False)
    Table.from_pandas(galaxies).write(tmp_path / "a.fits")
    text, binary = read_catalogue(tmp_path / "a.csv"), read_catalogue(tmp_path / "a.fits")
    kept = galaxies.drop([3, 4])
    np.testing.assert_allclose([text.e, binary.e], [kept.e1 + 1j * kept.e2] * 2)
    east = ((kept.RA - text.centre[0] + 180) % 360 - 180) * 1800
    np.testing.assert_allclose(binary.x, east, atol=0.2)
    assert text.sky(text.x[0], text.y[0]) == pytest.approx((kept.RA[0], kept.Dec[0]))


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("e1", 99.0, "not an ellipticity"), ("weight", -1.0, "negative"), ("Dec", 512.0, "degrees")],
)
def test_bad_catalogues_are_refused(tmp_path, galaxies, column, value, cause):
    galaxies.loc[7, column] = value
    galaxies.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=cause):
        read_catalogue(tmp_path / "a.csv")


def test_the_hubble_psf_keeps_its_centre_though_its_core_is_lopsided(data_file):
    given = read_image(data_file("saturn_psf.fits")).pixels
    psf, moved = (centred_psf(x)[0] for x in (given, np.pad(given, ((5, 0), (0, 2)))))
    assert psf.shape == (53, 53)
    np.testing.assert_allclose(moved[5:-5, 2:-2], psf)


def test_a_galaxy_listed_twice_counts_once(galaxies, tmp_path):
    pd.concat([galaxies, galaxies[:90]]).to_csv(tmp_path / "twice.csv", index=False)
    found = read_catalogue(tmp_path / "twice.csv")
    assert found.e.size == 150 and "90 rows that repeat" in " ".join(found.notes)
