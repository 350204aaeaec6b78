import numpy as np
import pandas as pd
import pytest
import tifffile
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS, DistortionLookupTable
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


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">i2", "u4", "i4", "u8", "f2", "f4", ">f8"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"tile": (16, 16)}])
def test_tiffs_of_every_type_keep_their_values(tmp_path, dtype, options):
    limits = (np.finfo if "f" in dtype else np.iinfo)(dtype)
    pixels = np.arange(20).reshape(4, 5).astype(dtype)
    pixels[0, :2] = limits.min, limits.max
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, pixels.astype(float))


BYTES, RAMP = (PIXELS // 256).astype("u1"), np.tile(np.arange(256, dtype="u2"), (3, 1))
TIFFS = {
    "white is zero": (65535 - PIXELS, {"photometric": "miniswhite"}, PIXELS),
    "white is zero in 8 bits": (255 - BYTES, {"photometric": "miniswhite"}, BYTES),
    "one bit": (BYTES > 99, {"photometric": "minisblack"}, BYTES > 99),
    "planar": (np.stack([PIXELS] * 3), {"photometric": "rgb", "planarconfig": "separate"}, PIXELS),
    "equal channels": (np.dstack([PIXELS] * 3), {"photometric": "rgb"}, PIXELS),
    "opacity": (np.dstack([*[BYTES] * 3, 0 * BYTES + 255]), {"photometric": "rgb"}, BYTES),
    "palette": (255 - BYTES, {"colormap": 257 * RAMP[:, ::-1]}, BYTES),
    "one page of a stack": (PIXELS[None, None], {"imagej": True}, PIXELS),
    "turned": (np.rot90(PIXELS), {"extratags": [(274, "H", 1, 6)]}, PIXELS),
}


@pytest.mark.parametrize(("stored", "options", "expected"), TIFFS.values(), ids=TIFFS)
def test_tiffs_of_every_layout_give_the_brightness(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, expected)


def test_a_tiff_may_hold_a_thumbnail_but_not_a_second_image_or_colour(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, PIXELS)
    tifffile.imwrite(path, BYTES[:2, :3], append=True, subfiletype=1)
    np.testing.assert_array_equal(read_image(path).pixels, PIXELS)
    tifffile.imwrite(path, PIXELS, append=True)
    with pytest.raises(InputError, match="2 images"):
        read_image(path)
    for photometric, cause in {"minisblack": "cube", "rgb": "colour"}.items():
        tifffile.imwrite(path, np.stack([PIXELS, PIXELS, PIXELS + 1]), photometric=photometric)
        with pytest.raises(InputError, match=cause):
            read_image(path)


@pytest.mark.parametrize("tables_kept", [True, False])
def test_written_images_keep_their_distortions_with_the_tables(tmp_path, tables_kept):
    plain = WCS(naxis=2)
    plain.wcs.ctype, plain.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [1e-3, 1e-3]
    bent = plain.deepcopy()
    table = DistortionLookupTable(np.full((3, 3), 0.4, "f4"), (1, 1), (1, 1), (2, 2))
    bent.cpdis1 = bent.cpdis2 = bent.det2im1 = bent.det2im2 = table
    first, *tables = bent.to_fits()
    units = [fits.PrimaryHDU(), fits.ImageHDU(PIXELS, first.header, "SCI"), *tables * tables_kept]
    fits.HDUList(units).writeto(tmp_path / "in.fits", output_verify="silentfix+ignore")
    source = read_image(tmp_path / "in.fits")
    assert not source.notes
    for name in ("restored.fits", "uncertainty.fits"):
        write_fits(tmp_path / name, source.pixels, source, {})
        with fits.open(tmp_path / name) as file:
            found = WCS(file[0].header, file).all_pix2world([[2, 3]], 0)
        np.testing.assert_allclose(
            found, (bent if tables_kept else plain).all_pix2world([[2, 3]], 0)
        )


@pytest.mark.parametrize("shape", [(11, 11), (15, 15), (16, 21), (64, 64)])
@pytest.mark.parametrize(("radius", "width"), [(0, 0.02), (0, 0.1), (0.2, 0.05)])
def test_a_psf_with_its_centre_at_the_corner_is_rejoined(shape, radius, width):
    y, x = np.indices(shape) - np.array(shape)[:, None, None] // 2
    psf = np.exp(-((np.hypot(y, x) - radius * shape[0]) ** 2) / (0.5 + 2 * (width * shape[0]) ** 2))
    psf *= 1 + 0.05 * x / shape[1]
    for axes in [(0, 1), 1]:
        np.testing.assert_allclose(centred_psf(np.fft.ifftshift(psf, axes))[0], centred_psf(psf)[0])


def test_a_psf_cut_out_at_its_very_edge_is_not_wrapped():
    y, x = np.indices((15, 15))
    psf = np.exp(-((y - 1) ** 2 + (x - 13) ** 2) / 4)
    np.testing.assert_allclose(centred_psf(psf)[0][12:, :15], psf / psf.sum())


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


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.csv"])
@pytest.mark.parametrize(
    ("unit", "degrees"), [("rad", 180 / np.pi), ("arcmin", 1 / 60), ("hourangle", 15), ("deg", 1)]
)
def test_positions_are_converted_from_their_unit(tmp_path, galaxies, name, unit, degrees):
    galaxies.to_csv(tmp_path / "plain.csv", index=False)
    galaxies[["RA", "Dec"]] /= degrees
    if name == "a.csv":
        headed = galaxies.rename(columns={"RA": f"RA [{unit}]", "Dec": f"Dec ({unit})"})
        headed.to_csv(tmp_path / name, index=False)
    elif name == "a.ecsv":
        Table.from_pandas(galaxies, units={"RA": unit, "Dec": unit}).write(tmp_path / name)
    else:
        table = fits.table_to_hdu(Table.from_pandas(galaxies))
        table.columns[0].unit = table.columns[1].unit = unit.upper().replace("RAD", "radians")
        settings = fits.table_to_hdu(Table({"setting": [1.0]}))
        fits.HDUList([fits.PrimaryHDU(), settings, table]).writeto(tmp_path / name)
    found, plain = read_catalogue(tmp_path / name), read_catalogue(tmp_path / "plain.csv")
    np.testing.assert_allclose([found.x, found.y], [plain.x, plain.y], atol=1e-6)


def test_positions_in_pixels_or_in_unmarked_radians_are_refused(tmp_path, galaxies):
    Table.from_pandas(galaxies, units={"RA": "pix"}).write(tmp_path / "a.fits")
    with pytest.raises(InputError, match="'pix', not an angle"):
        read_catalogue(tmp_path / "a.fits")
    galaxies[["RA", "Dec"]] = np.radians((galaxies[["RA", "Dec"]] + 10) % 360)
    galaxies.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="radians"):
        read_catalogue(tmp_path / "a.csv")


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
    np.testing.assert_allclose(centred_psf(np.fft.ifftshift(given))[0], psf)


def test_a_galaxy_listed_twice_counts_once(galaxies, tmp_path):
    pd.concat([galaxies, galaxies[:90]]).to_csv(tmp_path / "twice.csv", index=False)
    found = read_catalogue(tmp_path / "twice.csv")
    assert found.e.size == 150 and "90 rows that repeat" in " ".join(found.notes)
