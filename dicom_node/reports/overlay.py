"""One picture of what a model segmented, to see at a glance whether it is right."""

import colorsys
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from dicom_node.reports import sections
from dicom_node.reports.sections import VIEW_HEIGHT, WIDTH
from dicom_node.results.summary import DISCLAIMER
from pipelines.clinical.structures import GLAND, structure_called
from pipelines.geometry.volume import Mask, Volume

BANNER_HEIGHT, LINE, MARGIN, _LEGEND_COLUMNS = 62, 24, 16, 5


def _colour(number: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(0.1 + number * 0.382, 0.75, 255)
    return round(red), round(green), round(blue)


def draw_overlay(volume: Volume, masks: Mapping[str, Mask], title: str, is_ct: bool) -> Image.Image:
    """Three axial sections and a coronal one through the gland, or else through the masks."""
    grid = volume.grid
    found = {name: mask for name, mask in masks.items() if mask.voxels.any()}
    contours = {
        name: sections.Contour(mask, _colour(n)) for n, (name, mask) in enumerate(found.items())
    }
    gland = [grid.points(m.indices) for name, m in found.items() if structure_called(name) in GLAND]
    gland = gland or [grid.points(mask.indices) for mask in found.values()]
    points = np.concatenate(gland) if gland else np.stack(grid.bounds)
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    planes = [("axial", level) for level in np.percentile(points[:, 2], (80, 50, 20))]
    planes.append(("coronal", np.median(points[:, 1])))
    darkest, brightest = np.percentile(volume.read_slice(grid.shape[0] // 2), (1, 99.5))
    window = sections.WINDOW_HU if is_ct else (darkest, max(brightest, darkest + 1))

    top = BANNER_HEIGHT + 2 * VIEW_HEIGHT + MARGIN
    page = Image.new("RGB", (2 * WIDTH, top + LINE * (len(found) // _LEGEND_COLUMNS + 1) + MARGIN))
    for index, (view, depth) in enumerate(planes):
        picture = sections.reformatted(
            volume, list(contours.values()), view, centre, np.array([depth]), False, window
        )
        page.paste(picture, (index % 2 * WIDTH, BANNER_HEIGHT + index // 2 * VIEW_HEIGHT))
    pen = ImageDraw.Draw(page)
    pen.text((MARGIN, 8), title, sections.WHITE, sections.font(21))
    pen.text((MARGIN, 36), DISCLAIMER, sections.AMBER, sections.font(16))
    for index, (name, contour) in enumerate(contours.items()):
        row, column = divmod(index, _LEGEND_COLUMNS)
        place = (MARGIN + column * 2 * WIDTH // _LEGEND_COLUMNS, top + row * LINE)
        pen.text(place, name, contour.colour, sections.font(18))
    return page
