"""`data.classes`: which of a dataset's classes are kept, merged or ignored."""

import logging

from lightning_det.data.formats.visdrone import CLASS_NAMES as VISDRONE_NAMES
from lightning_det.data.records import DROPPED, REGION, Dataset, label_of, plain_name
from lightning_det.errors import UserError, suggestion
from lightning_det.settings.data import ClassChoice

log = logging.getLogger(__name__)
# What datasets call the places that their authors left unlabelled.
REGION_NAMES = {"dontcare", "ignore", "ignored", "ignoreregion", "ignoreregions", "ignoredregion", "ignoredregions"}
# For each label that a choice mentions, its new name, or None to ignore it.
Targets = dict[int, str | None]


def _label(name: str, names: list[str]) -> int:
    label = label_of(name, names)
    if label is None and name.isdecimal() and int(name) < len(names):
        label = int(name)
    if label is None:
        raise UserError(f"data.classes: the dataset has no class '{name}', only {names}.{suggestion(name, names)}")
    return label


def _targets(choice: ClassChoice, names: list[str]) -> Targets:
    if isinstance(choice, list):
        labels = [_label(name, names) for name in choice]
        return {label: names[label] for label in labels}
    targets: Targets = {}
    for key, value in choice.items():
        sources, target = (value, str(key)) if isinstance(value, list) else ([str(key)], value)
        for source in sources:
            if targets.setdefault(_label(source, names), target) != target:
                raise UserError(f"data.classes uses the class '{source}' twice.")
    return targets


def _unscored(names: list[str]) -> set[str]:
    """VisDrone's eleventh category, which converters carry over into other formats."""
    plain = set(map(plain_name, names)) - REGION_NAMES
    return {"others"} if plain == {*map(plain_name, VISDRONE_NAMES), "others"} else set()


def choose_classes(dataset: Dataset, choice: ClassChoice | None) -> None:
    """A choice with a list in it keeps only the classes that it names; any other leaves the rest as they are."""
    names = dataset.class_names
    targets = _targets(choice, names) if choice is not None else {}
    keeps_rest = not isinstance(choice, list) and not any(isinstance(item, list) for item in (choice or {}).values())
    unscored = _unscored(names)
    for label, name in enumerate(names):
        if label not in targets and plain_name(name) in REGION_NAMES:
            log.info("'%s' marks regions to ignore, and is no class unless data.classes names it.", name)
            targets[label] = None
        elif label not in targets and keeps_rest and plain_name(name) not in unscored:
            targets[label] = name
    order = sorted(targets) if keeps_rest else targets
    kept = list(dict.fromkeys(target for label in order if (target := targets[label]) is not None))
    if choice is not None and not kept:
        raise UserError("data.classes leaves no class.")
    if dropped := [name for label, name in enumerate(names) if label not in targets]:
        log.info("Leaving out the objects of: %s.", ", ".join(dropped))
    labels = {label: REGION if name is None else kept.index(name) for label, name in targets.items()}
    if kept != names or any(old != new for old, new in labels.items()):
        dataset.relabel(kept, [labels.get(label, DROPPED) for label in range(len(names))])
