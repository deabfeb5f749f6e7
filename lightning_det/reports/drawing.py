"""Boxes on images, kept readable when there are hundreds of tiny ones."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lightning_det.ops.letterbox import resize, scaled_size
from lightning_det.reports.fonts import class_caption, drawable, font_for, usual_font
from lightning_det.structures import NO_TRACK, Detections

PALETTE = [(255, 64, 64), (255, 160, 0), (255, 240, 0), (0, 230, 255), (90, 255, 60)]
PALETTE += [(255, 80, 255), (80, 130, 255), (255, 255, 255), (0, 190, 140), (190, 150, 255)]
MOST_CAPTIONS = 25
MOST_LEGEND_ROWS = 15
BACKDROP = (24, 24, 24)
Colour = tuple[int, int, int]


def class_colour(label: int) -> Colour:
    if label < len(PALETTE):
        return PALETTE[label]
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.75, 1))
    return red, green, blue


@lru_cache(16)
def _font(file: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@lru_cache(4096)
def _text_tile(text: str, size: int, ink: Colour, paper: Colour) -> np.ndarray:
    text = drawable(" ".join(text.split())[:120])
    font = _font(font_for(text) or usual_font(), size)
    tile = Image.new("RGB", (int(font.getlength(text)) + 6, size * 5 // 4 + 1), paper)
    # By the baseline, as fonts differ in the room that they leave above it.
    ImageDraw.Draw(tile).text((3, math.ceil(0.93 * size)), text, ink, font, anchor="ls")
    return np.asarray(tile)


def _paste(canvas: np.ndarray, tile: np.ndarray, x: int, y: int) -> None:
    target = canvas[y : y + tile.shape[0], x : x + tile.shape[1]]
    target[:] = tile[: target.shape[0], : target.shape[1]]


def _draw_ids(canvas: np.ndarray, found: Detections, tracks: np.ndarray, size: int) -> None:
    rows = zip(found.boxes.round().astype(int).tolist(), found.labels.tolist(), tracks.tolist(), strict=True)
    for (x, y, _, _), label, track in rows:
        if track != NO_TRACK:
            tile = _text_tile(str(track), size, class_colour(label), BACKDROP)[1:-1, 2:-2]
            _paste(canvas, tile, max(0, x - 1), max(0, y - tile.shape[0] - 1))


def draw_detections(image: np.ndarray, found: Detections, scores: bool = True, legend: bool = True) -> np.ndarray:
    """Thin boxes in class colours, with a legend of counts. A caption is drawn only where it hides no other box.

    In a tracked video, ids take the captions' place.
    """
    canvas = image.copy()
    height, width = canvas.shape[:2]
    thickness, size = max(1, min(3, max(width, height) // 1000)), min(40, max(10, max(width, height) // 100))
    boxes, labels = found.boxes.round().astype(int), found.labels.tolist()
    if found.tracks is not None:
        _draw_ids(canvas, found, found.tracks, max(9, size * 2 // 3))
    for (x1, y1, x2, y2), label in zip(boxes.tolist()[::-1], labels[::-1], strict=True):
        cv2.rectangle(canvas, (x1 - 1, y1 - 1), (x2, y2), class_colour(label), thickness)
    if not legend:
        return canvas
    taken = boxes
    for index in np.flatnonzero(boxes[:, 2] - boxes[:, 0] >= 3 * size)[: MOST_CAPTIONS if found.tracks is None else 0]:
        text = class_caption(found.class_names, labels[index]) + (f" {found.scores[index]:.2f}" if scores else "")
        tile = _text_tile(text, size, (0, 0, 0), class_colour(labels[index]))
        x, y = max(0, boxes[index, 0] - 1), boxes[index, 1] - tile.shape[0] - 1
        spot = np.array([x, y, x + tile.shape[1], y + tile.shape[0]])
        if y >= 0 and not ((taken[:, :2] < spot[2:]) & (taken[:, 2:] > spot[:2])).all(1).any():
            _paste(canvas, tile, x, y)
            taken = np.vstack([taken, spot])
    if min(width, height) >= 256:
        counts = np.bincount(found.labels)
        commonest = np.argsort(-counts, kind="stable")[: min(MOST_LEGEND_ROWS, np.count_nonzero(counts))]
        for row, label in enumerate(commonest.tolist()):
            text = f"{counts[label]} {class_caption(found.class_names, label)}"
            tile = _text_tile(text, size, class_colour(label), BACKDROP)
            _paste(canvas, tile, 0, row * tile.shape[0])
    return canvas


def as_detections(boxes: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> Detections:
    return Detections(boxes, np.ones(len(labels), np.float32), labels, class_names)


def panel(image: np.ndarray, found: Detections, title: str, long_side: int = 960, scores: bool = True) -> np.ndarray:
    """The image at a given size with its boxes, under a title."""
    scale = long_side / max(image.shape[:2])
    scaled = resize(image, *scaled_size(image.shape[1], image.shape[0], scale))
    drawn = draw_detections(
        scaled, Detections(found.boxes * scale, found.scores, found.labels, found.class_names), scores
    )
    titled = cv2.copyMakeBorder(drawn, 22, 0, 0, 0, cv2.BORDER_CONSTANT, value=BACKDROP)
    _paste(titled, _text_tile(title, 14, (255, 255, 255), BACKDROP), 0, 2)
    return titled


def sheet(panels: Sequence[np.ndarray], columns: int) -> np.ndarray:
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    pitch = max(item.shape[1] for item in panels) + 4
    tops = np.cumsum([0, *(max(item.shape[0] for item in row) + 4 for row in rows)])
    canvas = np.full((tops[-1], pitch * len(rows[0]), 3), BACKDROP, np.uint8)
    for top, row in zip(tops, rows, strict=False):
        for column, item in enumerate(row):
            _paste(canvas, item, column * pitch, top)
    return canvas


def heat_overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Red where the heat is 1, blue where it is 0."""
    levels = cv2.resize((heat * 255).astype(np.uint8), image.shape[1::-1])
    return cv2.addWeighted(
        image, 0.5, cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_JET), cv2.COLOR_BGR2RGB), 0.5, 0
    )
