"""Grey images and point-spread functions, from FITS, TIFF, PNG and NumPy files."""

import math
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from PIL import Image as Pillow
from scipy import fft, ndimage

from .errors import InputError

MAX_PIXELS = 2048 * 2048
NARROWEST = 16  # pixels across a frame
_JPEG = 7  # a TIFF compression, whose colours are decoded to RGB
_FITS_SUFFIXES = {".fits", ".fit", ".fts"}
# Cards that describe how the old values were stored, and would misdescribe the new ones.
_STALE_CARDS = "BSCALE BZERO BLANK DATAMIN DATAMAX CHECKSUM DATASUM EXTNAME EXTVER INHERIT"
# Cards that point to a table of distortions, under the name of the extension that holds it.
_LOOKUP_CARDS = {
    "WCSDVARR": re.compile(r"(C[PQ](DIS|ERR)|D[PQ])\d|NPOLEXT"),
    "D2IMARR": re.compile(r"D2IM(\d|DIS|ERR|EXT)|AXISCORR"),
}


@dataclass(frozen=True)
class Image:
    pixels: np.ndarray
    """In the file's own units and order, with NaN wherever a value is missing or infinite."""
    header: fits.Header | None = None
    top_down: bool = False
    """Whether the first row is shown at the top, as in a picture file."""
    notes: tuple[str, ...] = ()
    lookups: tuple[Any, ...] = ()
    """The FITS extensions that the header's coordinates refer to."""


def is_fits(path: Path) -> bool:
    return not _FITS_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes[-2:])


def read_image(path: str | Path) -> Image:
    path = Path(path)
    readers = {".npy": _numpy, ".png": _picture, ".tif": _tiff, ".tiff": _tiff}
    reader = _fits if is_fits(path) else readers.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path.name} is not a FITS, TIFF, PNG or NumPy (.npy) file.")
    try:
        image = reader(path)
    except InputError:
        raise
    except Exception as error:  # each decoder has its own ways to fail on a damaged file
        raise InputError(f"Cannot read {path.name} as an image: {error}") from error
    if not np.isfinite(image.pixels).any():
        raise InputError(f"{path.name} has no pixel with a value.")
    image.pixels[np.isinf(image.pixels)] = np.nan
    return image


def read_frame_and_psf(frame_path: Path, psf_path: Path) -> tuple[Image, np.ndarray, list[str]]:
    """A frame, its centred point-spread function, and notes on how both were read."""
    frame, spread = read_image(frame_path), read_image(psf_path)
    psf, changes = centred_psf(spread.pixels)
    notes, shape = [*frame.notes, *spread.notes, *changes], frame.pixels.shape
    if spread.top_down != frame.top_down and np.abs(psf - psf[::-1]).max() > 0.02 * psf.max():
        notes.append(
            "Matched the PSF's first row to the frame's. Viewers draw that row at the top of a PNG "
            "or TIFF, and at the bottom of a FITS file: flip the PSF if it was saved as seen."
        )
    if min(shape) < NARROWEST:
        raise InputError(f"The image is {shape[0]} by {shape[1]}; it needs {NARROWEST} each way.")
    if np.greater(spread.pixels.shape, np.add(shape, 1)).any():
        raise InputError("The PSF is larger than the image. Are --data and --psf swapped?")
    return frame, psf, notes


def masked(pixels: np.ndarray, mask_path: Path | None) -> tuple[np.ndarray, list[str]]:
    """A copy with NaN wherever the mask is not zero, and a note of how much is missing."""
    data = pixels.copy()
    if mask_path is not None:
        mask = read_image(mask_path).pixels
        if mask.shape != data.shape:
            raise InputError(f"The mask has shape {mask.shape}, and the image {data.shape}.")
        data[mask != 0] = np.nan
    if np.isfinite(data).sum() < NARROWEST**2 / 2 or np.nanmin(data) == np.nanmax(data):
        raise InputError("The image is blank, or nearly all of it is masked.")
    missing = int(np.isnan(data).sum())
    return data, [f"Left out {missing:,} pixels that are masked or have no value."] * bool(missing)


def _plane(shape: tuple[int, ...], path: Path) -> tuple[int, ...]:
    """The shape without its spare axes, if it is that of one grey image."""
    plane = shape if len(shape) == 2 else tuple(length for length in shape if length > 1)
    if len(plane) != 2:
        what = "a colour image or a cube" if len(plane) > 2 else "not two-dimensional"
        raise InputError(f"{path.name} is {what}, of shape {shape}. Save one channel or plane.")
    if math.prod(plane) > MAX_PIXELS:
        raise InputError(
            f"{path.name} has {math.prod(plane):,} pixels; the limit is {MAX_PIXELS:,}. Crop it."
        )
    return plane


def _numpy(path: Path) -> Image:
    array = np.load(path, mmap_mode="r")
    if array.dtype.kind not in "fiub":
        raise InputError(f"{path.name} holds {array.dtype}, not real numbers.")
    return Image(array.reshape(_plane(array.shape, path)).astype(float).view(np.ndarray))


def _picture(path: Path) -> Image:
    with Pillow.open(path) as picture:
        _plane((getattr(picture, "n_frames", 1), picture.height, picture.width), path)
        if picture.mode != "P" and len(picture.getbands()) == 1:
            return Image(np.array(picture, float), top_down=True)
        # Many programs save grey as three equal channels. Pillow would cut 16 bits of them to 8.
        deep = ";16" in str(picture.tile[0].args)
        channels = np.array(picture.convert("RGBA"), float)
    if deep:
        raise InputError(f"{path.name} has 16-bit channels. Save one channel as a grey image.")
    grey = _grey(channels[..., :3], path)
    return Image(np.where(channels[..., 3] == 255, grey, np.nan), top_down=True)


def _grey(colours: np.ndarray, path: Path) -> np.ndarray:
    if (np.ptp(colours, axis=-1) > 0).any():
        raise InputError(f"{path.name} is a colour image. Save one channel as a grey image.")
    return colours[..., 0]


def _tiff(path: Path) -> Image:
    with tifffile.TiffFile(path) as file:
        images: list[Any] = [each for each in file.series if not each.keyframe.is_reduced]
        if len(images) != 1:
            raise InputError(f"{path.name} holds {len(images)} images. Save one.")
        page = images[0].keyframe
        planar, depth, height, width, _ = page.shaped
        _plane((images[0].size // page.size * depth, height, width), path)
        stored = np.moveaxis(images[0].asarray().reshape(planar, height, width, -1), 0, -1)
        stored, kind = stored.reshape(height, width, -1), page.photometric.name
        orientation = int(page.tags.valueof("Orientation", 1))
        missing = float(page.tags.valueof("GDAL_NODATA", "nan"))
        palette = np.transpose(page.colormap) if kind == "PALETTE" else None
    if stored.dtype.kind == "c":
        raise InputError(f"{path.name} holds {stored.dtype}, not real numbers.")
    if kind not in ("MINISBLACK", "MINISWHITE", "PALETTE", "RGB") and page.compression != _JPEG:
        raise InputError(f"{path.name} is a colour image ({kind}). Save one channel as grey.")
    white = {"u": 2**page.bitspersample - 1, "b": 1, "i": -1}.get(stored.dtype.kind)
    values, notes = np.where(stored == missing, np.nan, stored.astype(float)), ()
    if page.extrasamples and page.extrasamples[-1] in (1, 2):  # the last channel is opacity
        values = np.where(values[..., -1:] < values[..., -1].max(), np.nan, values[..., :-1])
    if palette is not None:
        # A palette's entries have 16 bits, to which those of 8 are widened in one of two ways.
        widened = next((k for k in (257, 256) if not (palette % k).any()), 1)
        values = palette[stored[..., 0].astype(int)] / widened
    pixels = _grey(values, path)
    if kind == "MINISWHITE":
        pixels = (np.nanmax(pixels) if white is None else white) - pixels
        notes = (f"{path.name} stores white as zero. Inverted it, so that brighter is larger.",)
    pixels = pixels.T if orientation > 4 else pixels
    flips = {2: 1, 3: (0, 1), 4: 0, 6: 1, 7: (0, 1), 8: 0}.get(orientation, ())
    return Image(np.flip(pixels, flips).copy(), top_down=True, notes=notes)


def _fits(path: Path) -> Image:
    with warnings.catch_warnings(action="ignore", category=AstropyWarning), fits.open(path) as file:
        units: list[Any] = list(file)
        images = [unit for unit in units if unit.is_image and unit.shape]
        images = [unit for unit in images if unit.name not in _LOOKUP_CARDS]
        if not images:
            raise InputError(f"{path.name} holds no image.")
        chosen = next((unit for unit in images if unit.name == "SCI"), images[0])
        plane = _plane(tuple(chosen.shape), path)
        note = f"{path.name} has {len(images)} images. Read extension {units.index(chosen)}."
        header = chosen.header.copy()
        pixels = np.array(chosen.data, float).reshape(plane)
        named = {*_LOOKUP_CARDS, *(str(name).upper() for name in header["PS*_0*"].values())}
        lookups = tuple(unit.copy() for unit in units if unit.name in named)
        return Image(pixels, header, notes=(note,) * (len(images) > 1), lookups=lookups)


def write_fits(path: Path, pixels: np.ndarray, like: Image, cards: dict[str, Any]) -> None:
    """Write an image that keeps the coordinates of ``like``, with their tables of distortions."""
    header = fits.Header() if like.header is None else like.header.copy(strip=True)
    for name in _STALE_CARDS.split():
        header.remove(name, ignore_missing=True, remove_all=True)
    # Cards whose table the input has already lost would make the coordinates unreadable.
    for table, pattern in _LOOKUP_CARDS.items():
        forms = {str(x.value).casefold() for x in header.cards if pattern.match(x.keyword)}
        looks_up = table == "D2IMARR" or "lookup" in forms
        if looks_up and all(unit.name != table for unit in like.lookups):
            header = fits.Header([x for x in header.cards if not pattern.match(x.keyword)])
    header.update(cards)
    units = fits.HDUList([fits.PrimaryHDU(pixels.astype(np.float32), header), *like.lookups])
    units.writeto(path, output_verify="silentfix+ignore")


def centred_psf(psf: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Odd in size, centred on its core and summing to one; and a note of each change."""
    notes, total = [], float(np.nansum(psf))
    if not total > 0:
        raise InputError("The point-spread function has no light in it: its sum is not positive.")
    if any(shifts := _wrapping(psf)):
        notes.append("The PSF wrapped round its edges, as one stored for an FFT does. Rejoined it.")
        psf = np.roll(psf, shifts, (0, 1))
    if sky := _sky_under(psf):
        notes.append(f"Took a level sky of {sky:.4g} out of the PSF.")
        psf, total = psf - sky, total - sky * np.isfinite(psf).sum()
    if unusable := int((~(psf >= 0)).sum()):
        notes.append(f"Set {unusable} negative or missing pixels of the PSF to zero.")
    psf = np.where(psf > 0, psf, 0.0)
    if abs(total - 1) > 0.01:
        notes.append(f"The PSF summed to {total:.4g}, and was scaled to 1.")
    centre = _core(psf)
    if (centre != (np.array(psf.shape) - 1) / 2).any() or (centre % 1).any():
        notes.append(f"Centred the PSF on row {centre[0]:g}, column {centre[1]:g}.")
    before = np.floor(centre).astype(int)
    after = psf.shape - before - 1
    half = np.maximum(before, after)
    psf = np.pad(psf, np.transpose([half - before, half - after]))
    if (centre % 1).any():
        spectrum = ndimage.fourier_shift(fft.fftn(np.pad(psf, 2)), before - centre)
        psf = np.maximum(np.real(np.asarray(fft.ifftn(spectrum))), 0)
    return psf / psf.sum(), notes


def _wrapping(psf: np.ndarray) -> np.ndarray:
    """The roll along each axis that brings the core to the middle, if its light crosses an edge."""
    light = np.nan_to_num(psf - np.nanmedian(psf))
    core, shifts = np.maximum(light - light.max() / 2, 0), []
    for axis, n in enumerate(psf.shape):
        # The mean position on a circle, which is the same wherever the edges fall.
        angle = np.angle(core.sum(1 - axis) @ np.exp(2j * np.pi * np.arange(n) / n))
        at = int(np.ceil(angle * n / (2 * np.pi) - 0.45)) % n
        profile = light.sum(1 - axis)
        # Cut out off centre, a PSF is faintest at the far edge; wrapped, half way round.
        far, opposite = profile[-1 if at < n // 2 else 0], profile[(at + n // 2) % n]
        wraps = far - opposite > 0.01 * (profile.max() - opposite) > 0
        shifts.append(n // 2 - at if wraps and abs(n // 2 - at) >= min(2, n // 2) else 0)
    core = np.ceil(_core(np.roll(light, shifts, (0, 1)))).astype(int) if any(shifts) else 0
    return np.where(shifts, np.add(shifts, np.array(psf.shape) // 2) - core, 0)


def _sky_under(psf: np.ndarray) -> float:
    """What is left in a cut-out of a star: a level rim, where true wings would still be falling."""
    if min(psf.shape) < 9:
        return 0.0
    depth = np.minimum(*np.ix_(*(np.minimum(np.arange(n), np.arange(n)[::-1]) for n in psf.shape)))
    rim, within = (float(np.nanmedian(psf[depth == k])) for k in (0, min(psf.shape) // 6))
    level = abs(within - rim) < 0.1 * abs(rim) and np.nanmax(psf) > 1.5 * rim
    return rim if level and abs(rim) * psf.size > 0.02 * abs(np.nansum(psf)) else 0.0


def _core(psf: np.ndarray) -> np.ndarray:
    """The brightest pixel, unless the core lies between pixels or is a ring, as out of focus."""
    middle = np.array(ndimage.center_of_mass(np.maximum(psf - psf.max() / 2, 0)))
    peak = np.array(np.unravel_index(psf.argmax(), psf.shape))
    whole = peak if np.linalg.norm(peak - middle) < 1.5 else np.round(middle)
    return np.where(np.abs(middle % 1 - 0.5) < 0.05, np.floor(middle) + 0.5, whole)
