"""`lightning-det inspect`. It takes the words of `train`, and judges the run that they describe."""

from collections.abc import Sequence

from lightning_det.cli.options import show_and_stop
from lightning_det.configuration.arguments import Arguments, key_of
from lightning_det.configuration.training import command_line, training_settings
from lightning_det.errors import UserError, require_range
from lightning_det.files import write_json
from lightning_det.machine import IS_WINDOWS
from lightning_det.outputs import writing

FILES = ("dataset.json", "plots/statistics.png", "plots/samples.jpg")
RECOMMENDED = ("+experiment=aerial_pretrained", "recipe=quick")


def _training_words(words: Sequence[str], arguments: Arguments) -> list[str]:
    """Those typed, after the recommended start if they name no model of their own."""
    keys = [key_of(word) for word in words]
    kept = [word for word, key in zip(words, keys, strict=True) if key != "output_dir"]
    if arguments.config_name or any(key.startswith(("experiment", "model", "anchors")) for key in keys):
        return kept
    return [*(word for word in RECOMMENDED if key_of(word) not in keys), *kept]


def run(words: Sequence[str]) -> None:
    arguments = Arguments.parse(words)
    if arguments.asks_for_sweep:
        raise UserError("Only `train` takes -m.")
    settings = training_settings(arguments)
    if arguments.show:
        show_and_stop(settings.as_config())
    from lightning_det.data.loading import SPLITS, load_dataset
    from lightning_det.data.statistics import describe_dataset
    from lightning_det.reports.dataset import plot_dataset, print_dataset
    from lightning_det.sizing import choose_sizes

    require_range("data.image_size", settings.data.image_size, 32, whole=True)
    dataset = load_dataset(settings.data, [], SPLITS)
    if not dataset.splits:
        raise UserError(f"{settings.data.root} has no images in a train, val or test split.")
    training_words = _training_words(words, arguments)
    reasons: list[str] = []
    if labelled := [split for split in dataset.splits.values() if not split.ignored.all()]:
        settings = choose_sizes(settings, labelled[0]).settings
        reasons = choose_sizes(training_settings(Arguments.parse(training_words)), labelled[0]).reasons
    with writing(settings.output_dir, "inspect", FILES) as output:
        summary = describe_dataset(dataset, settings.data, settings.anchors)
        summary |= {"command": command_line(training_words, IS_WINDOWS), "chosen_sizes": reasons}
        write_json(output.work / "dataset.json", summary)
        plot_dataset(dataset, summary, settings.data, output.work / "plots")
    print_dataset(summary)
    print(f"Written to {output.folder}")
    if reasons:
        print("The command below will choose:", *reasons, sep="\n- ")
    print(f"To train:\n  {summary['command']}")
