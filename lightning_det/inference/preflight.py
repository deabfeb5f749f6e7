"""Refusing, before any work, a `predict` that its sources can't serve."""

from collections.abc import Sequence
from contextlib import ExitStack

from lightning_det.errors import UserError, import_extra
from lightning_det.inference.geotags import can_read_maps, is_map
from lightning_det.inference.settings import Settings
from lightning_det.inference.sources import Source
from lightning_det.inference.windows import plan_windows
from lightning_det.inference.writers import Request


def _why_unmapped(source: Source, settings: Settings) -> str | None:
    if not source.is_raster:
        return f"{source.path} has no georeferencing."
    from lightning_det.inference.rasters import opened_raster

    with ExitStack() as stack:
        try:
            raster = stack.enter_context(opened_raster(source.path))
        except UserError as error:
            return str(error)
        plan_windows(raster, settings)  # refuses a ground resolution that is out of reach
        return raster.lack and f"{source.path} {raster.lack}."


def check_sources(sources: Sequence[Source], request: Request, settings: Settings) -> list[str]:
    """Returns what the user should know of the results to come."""
    if request.track and not any(source.is_video for source in sources):
        raise UserError("track=true follows objects through a video, and the source holds no video.")
    if "geojson" not in request.formats and settings.ground_resolution is None:
        if not can_read_maps() and any(is_map(source.path) for source in sources):
            return ["Georeferenced rasters were read as plain images. For maps, run: pip install '.[maps]'"]
        return []
    import_extra("rasterio", "maps")
    reasons = [reason for source in sources if (reason := _why_unmapped(source, settings))]
    if reasons and (settings.ground_resolution is not None or len(reasons) == len(sources)):
        wish = "formats=[geojson]" if settings.ground_resolution is None else "ground_resolution"
        raise UserError(f"{wish} needs a georeferenced raster, such as an orthomosaic in GeoTIFF. {reasons[0]}")
    return [f"Files that are not on the map: {len(reasons)}. {reasons[0]}"] if reasons else []
