"""A picture's values as they are stored, and their scaling to 8 bits."""

import dataclasses

import numpy as np
from PIL import Image

from imaginefsl_jax.image_set import ValueRange
from imaginefsl_jax.inputs.picture_errors import Unreadable, check_size
from imaginefsl_jax.inputs.transparency import flattened, is_transparency

_INTEGER_TOPS = (255, 1023, 4095, 16383, 65535)
_FLOAT_TOPS = (1, 255, 65535)
# What maps and sensors write for "no data", often without saying so.
_LOW_FILLERS, _HIGH_FILLERS = (0, -999, -9999, -99999, -32767, -32768, -(2**31)), (32767, 65535, 2**31 - 1, 2**32 - 1)
_HUGE = 1e30  # The largest float, of either sign, is such a filler too.
_NARROW_BAND = 32  # levels


@dataclasses.dataclass(frozen=True)
class Samples:
    colours: np.ndarray  # [H, W, 1 or 3], of any type of number
    alpha: np.ndarray | None = None  # uint8 [H, W]
    no_data: float | None = None
    inverted: bool = False  # The lowest value is white.

    @classmethod
    def from_bands(cls, bands: np.ndarray, *, doubt_alpha: bool = False) -> "Samples":
        """From [H, W] or [H, W, C]. The last of two or four bands is alpha, unless in doubt it proves not to be."""
        bands = np.atleast_3d(bands)
        check_size(bands.shape[1], bands.shape[0])
        if bands.shape[2] in (1, 3):
            return cls(bands)
        if bands.shape[2] > 4:
            raise Unreadable(f"it has {bands.shape[2]} bands; convert it to RGB")
        colours, last = bands[..., :-1], bands[..., -1]
        opaque = 1 if bands.dtype.kind == "f" else np.iinfo(bands.dtype).max
        if (peak := last.max()) in _INTEGER_TOPS:  # Alpha may have fewer bits than its type holds.
            opaque = peak
        if doubt_alpha and not is_transparency(last, opaque, colours):
            return cls(colours)
        return cls(colours, np.rint(np.nan_to_num(last / np.float32(opaque)).clip(0, 1) * 255).astype(np.uint8))

    @property
    def is_deep(self) -> bool:
        return self.colours.dtype != np.uint8

    def known(self) -> np.ndarray:
        """The colours as floats, with NaN where there is no data."""
        values = self.colours.astype(np.result_type(self.colours.dtype, np.float32))
        if self.colours.dtype.kind == "f":
            values[np.abs(values) > _HUGE] = np.nan
        if self.no_data is not None and abs(self.no_data) <= _HUGE:
            values[values == self.no_data] = np.nan
        return values

    def span(self) -> tuple[float, float] | None:
        """The lowest and the highest value of the content, without fillers and stray pixels. None if it is empty."""
        values = self.known()
        if self.alpha is not None and self.alpha.any():
            values[self.alpha == 0] = np.nan
        low, high = _extremes(values)
        if np.isnan(low):
            return None
        if fillers := [end for end, usual in ((low, _LOW_FILLERS), (high, _HIGH_FILLERS)) if end in usual]:
            inner_low, inner_high = _extremes(np.where(np.isin(values, fillers), np.nan, values))
            for filler in fillers if inner_low < inner_high else ():
                gap = max(inner_low - filler, filler - inner_high)
                if gap > (inner_high - inner_low) * (0.5 if filler < 0 else 2):
                    values[values == filler] = np.nan
            low, high = _extremes(values)
        if values.shape[1] > 1:  # A hot or dead pixel is alone, while content has a neighbour like it.
            inner_low = _extremes(np.maximum(values[:, 1:], values[:, :-1]))[0]
            inner_high = _extremes(np.minimum(values[:, 1:], values[:, :-1]))[1]
            if (spread := inner_high - inner_low) > 0:
                low = inner_low if inner_low - low > spread else low
                high = inner_high if high - inner_high > spread else high
        return low, high

    def picture(self, value_range: ValueRange | None) -> Image.Image:
        """In RGB. Deep values are scaled by `value_range`, or else by a range of their own."""
        levels = self._levels(value_range) if self.is_deep else self.colours
        levels = 255 - levels if self.inverted else levels
        if self.alpha is not None:
            return flattened(Image.fromarray(np.dstack([levels, self.alpha])))
        return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels).convert("RGB")

    def shrunk(self, short: int) -> "Samples":
        """With a shorter side of `short`, in the same units. Fillers are not mixed into their neighbours."""
        scale = short / min(self.colours.shape[:2])
        size = round(self.colours.shape[1] * scale), round(self.colours.shape[0] * scale)

        def resized(band: np.ndarray) -> np.ndarray:
            return np.asarray(Image.fromarray(band).resize(size, Image.Resampling.BICUBIC))

        low, high = self.span() or (0.0, 0.0)
        bands = []
        for stored, known in zip(np.moveaxis(self.colours, -1, 0), np.moveaxis(self.known(), -1, 0), strict=True):
            content = (known >= low) & (known <= high)
            weight = resized(content.astype(np.float32))
            smooth = resized(np.where(content, known, 0).astype(np.float32)) / np.maximum(weight, 1e-6)
            smooth = smooth.clip(low, high) if stored.dtype.kind == "f" else np.rint(smooth.clip(low, high))
            rows, columns = (
                (np.arange(new) + 0.5) * old / new for new, old in zip(size[::-1], stored.shape, strict=True)
            )
            nearest = stored[np.ix_(rows.astype(int), columns.astype(int))]
            bands.append(np.where(weight > 0.5, smooth.astype(stored.dtype), nearest))
        alpha = None if self.alpha is None else resized(self.alpha)
        return dataclasses.replace(self, colours=np.dstack(bands), alpha=alpha)

    def _levels(self, value_range: ValueRange | None) -> np.ndarray:
        if (span := self.span()) is None:
            return np.zeros(self.colours.shape, np.uint8)
        low, high = span
        floats = self.colours.dtype.kind == "f"
        if value_range is None or _in_other_units(low, high, floats, value_range):
            value_range = range_holding(low, high, floats)
        black, width = value_range.black, value_range.white - value_range.black
        darkest, brightest = np.clip((np.array(span) - black) * 255 / width, 0, 255).tolist()
        values = self.known()
        if low < high and brightest - darkest < 2:
            # The content would vanish. It is spread over a few levels, about as bright as the range makes it.
            start = min(max(darkest - _NARROW_BAND / 2, 0), 255 - _NARROW_BAND)
            values = start + (values - low) * (_NARROW_BAND / (high - low))
        elif low == high and darkest < _NARROW_BAND and np.isnan(values).any():
            values = values - low + _NARROW_BAND  # The content is where the data is, and no data is black.
        else:
            values -= black
            values *= 255 / width
        return np.rint(np.nan_to_num(values.clip(0, 255), copy=False)).astype(np.uint8)


def range_holding(low: float, high: float, floats: bool) -> ValueRange:
    """From zero to a usual top, such as 4095, where the values fill half of that. Otherwise it fits them closely."""
    tops = _FLOAT_TOPS if floats else _INTEGER_TOPS
    if low == high:  # An even picture says nothing about its range.
        top = next((top for top in tops if high <= top), high) if floats else max(high, 65535)
        return ValueRange(min(low, 0.0), float(top))
    if not 0 <= low <= high / 2:
        return ValueRange(low, high)
    return ValueRange(0.0, float(next((top for top in tops if top / 2 < high <= top), high)))


def _in_other_units(low: float, high: float, floats: bool, value_range: ValueRange) -> bool:
    """Whether a picture cannot be of the kind that the range was found for, as 16-bit counts are not floats to 1."""
    width, middle = value_range.white - value_range.black, (low + high) / 2
    far = middle > value_range.white + width or middle < value_range.black - width
    return low < high and ((far and high - low > width) or (floats and low >= 0 and high <= 2 and width >= 255))


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """As `nanmin` and `nanmax`, without their warning where all is NaN."""
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
