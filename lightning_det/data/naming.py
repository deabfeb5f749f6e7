"""What images' names tell of where they came from: the original of a copy or slice, the video, the time."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from lightning_det.data.formats.layout import folded

_EDITS = (
    "(h|v|horizontal_?|vertical_?)?flip(ped)?(_?(h|v|lr|ud|horizontal|vertical))?|mirror(ed)?|rot(ated?)?|"
    "aug(mented|mentation)?|blur(red)?|bright(ness)?|dark|noise|noisy|contrast|gr[ae]y|resized|orig(inal)?|edited|"
    "crop(ped)?|tile|patch|slice|chip"
)
_COPIES = "copy|kopie|copie|copia|cópia|копия|副本|コピー"
_ADDITIONS = [
    re.compile(pattern)
    for pattern in (
        r"[._-]rf[._-][0-9a-z]{4,}$",  # Roboflow's id,
        r"[._](jpe?g|png|tiff?|bmp|webp)$",  # and the suffix that it keeps in the name
        rf"[ _-]+({_COPIES})( ?\d+)?$|^copy of |(?<=\d) ?\(\d\)$",
        rf"[ _-]+({_EDITS})([_-]?\d+){{0,2}}$|^({_EDITS})\d*[_-](\d+_(?=\D))?(?=.*[^\W\d_])",
        r"__[\d.]+__\d+___\d+$|[_-]+[xr](ow)?\d+[_-]*[yc](ol)?\d+$",  # slices by their corner, or row and column
        r"(?<=\d)_([a-z]|ms_[a-z]+|rgb|ir|thermal)$",  # one shot through each of a drone's cameras
    )
]
_UPLOAD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_]+|[0-9a-f]{8}(-|__)")
_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)(?:[-_ t]| at )?(\d\d)[-_:.h]?(\d\d)[-_:.m]?(\d\d)(\d{3})?(?!\d)"
)
SHORTEST_SLICE = 32


def _without_slice(stem: str) -> str:
    """SAHI appends a slice's corners."""
    if match := re.fullmatch(r"(.+)_(0|[1-9]\d*)_(0|[1-9]\d*)_([1-9]\d*)_([1-9]\d*)", stem):
        left, top, right, bottom = map(int, match.groups()[1:])
        if min(right - left, bottom - top) >= SHORTEST_SLICE:
            return match[1]
    return stem


def _without_additions(stem: str) -> str:
    while True:
        shorter = _without_slice(stem)
        for pattern in _ADDITIONS:
            shorter = pattern.sub("", shorter) or shorter
        if shorter == stem:
            return stem
        stem = shorter


def _without_upload_ids(stems: list[str]) -> list[str]:
    """Label Studio leads each name with a random id. One that several originals share is a date or a video's."""
    matches = {stem: match[0] for stem in stems if (match := _UPLOAD_ID.match(stem))}
    counts = Counter(matches.values())
    is_random = {stem: counts[prefix] == 1 and not time_in(stem[:15]) for stem, prefix in matches.items()}
    return [stem.removeprefix(matches[stem]) if is_random.get(stem) else stem for stem in stems]


def _shortest_known_start(stem: str, known: set[str]) -> str:
    """`DJI_0007_v2` beside `DJI_0007` was made from it, and so was `pier (2)` beside `pier`, but not `pier_7`."""
    separators = re.finditer(r"(?<=\d)[ _.(-]|[ _.-](?=\D*$)| ?\((?=\d\)$)", stem)
    starts = (stem[: separator.start()] for separator in separators)
    return next((start for start in starts if start in known), stem)


def originals_of(names: Sequence[str]) -> list[str]:
    """For each image, the folder and stem of the photo or frame that it was made from."""
    folders = [name.rpartition("/")[0] for name in names]
    stems = [folded(name.rpartition("/")[2].rpartition(".")[0]) for name in names]
    bare = _without_upload_ids([_without_additions(stem) for stem in stems])
    known = set(bare)
    bare = [_shortest_known_start(stem, known) for stem in bare]
    # Copies often lie in a folder of their own, while each video's folder has its own frame 1.
    homes = defaultdict(set)
    for folder, stem, original in zip(folders, stems, bare, strict=True):
        if stem == original:
            homes[original].add(folder)
    return [
        f"{min(homes[original]) if len(homes[original]) == 1 else folder}/{original}"
        for folder, original in zip(folders, bare, strict=True)
    ]


def sequence_of(original: str) -> str:
    """The video or flight: the name without its time and its frame number."""
    folder, _, stem = original.rpartition("/")
    if visdrone := re.fullmatch(r"(\d{7})_\d{5}_d_\d{7}", stem):
        return f"{folder}/{visdrone[1]}"
    stem = re.sub(r"\d+(?=\D*$)", "", _TIME.sub("", stem))
    return f"{folder}/{stem}"


def family_of(original: str) -> str:
    """Wider than a sequence, for names that end in two numbers, as a grid's slices do."""
    shorter = re.sub(r"(?<=[^/])([_-]\d+){2}$", "", original)
    return shorter if shorter != original else sequence_of(original)


def time_in(text: str) -> float | None:
    """In seconds, from a date and time such as `20240501100002` or `2024:05:01 10:00:02`."""
    if match := _TIME.search(folded(text)):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        try:
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            return None
    return None


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts frame 9 before frame 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]
