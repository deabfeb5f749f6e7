"""Writing the annotated copy of a video, which plays up to its last second however the writing ends."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from lightning_det.inference.video import Colours, Frame, opened_video

TIME_BASE = Fraction(1, 90_000)
# The file grows in fragments of a second that need no index, and becomes an ordinary MP4 when it is closed.
MUXER_OPTIONS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000", "flush_packets": "1"}
# No B-frames: if the last fragment holds reordered ones, FFmpeg makes the track too short, and the last frame is lost.
ENCODER_OPTIONS = {"preset": "superfast", "crf": "20", "bf": "0"}
# Closing changes only a header among this many first bytes, and otherwise appends.
HEAD_BYTES = 128
PLAYABLE_SOUND = ("aac", "mp3", "mp3float", "ac3", "eac3", "alac")
# FFmpeg's numbers for the matrices from RGB to YUV that it can apply, and for the usual range of values.
BT709, UNTAGGED, FCC, BT601, BT601_NTSC, SMPTE240M, BT2020 = 1, 2, 4, 5, 6, 7, 9
MATRICES = (BT709, FCC, BT601, SMPTE240M, BT2020)
LIMITED_RANGE = 1


def _writable(colours: Colours) -> Colours:
    """A source in RGB has no matrix to keep, so its copy is tagged with the one that is used."""
    if colours.colorspace in (*MATRICES, BT601_NTSC, UNTAGGED):
        return colours
    return colours._replace(colorspace=BT601, color_range=LIMITED_RANGE)


def _keep_whole_fragments(path: Path, head: bytes) -> None:
    """Cut a file that the disk had no room for back to what plays."""
    with path.open("r+b") as file:
        file.write(head)
        length, position, playable, previous = file.seek(0, os.SEEK_END), 0, 0, b""
        while position + 8 <= length:
            file.seek(position)
            size, kind = struct.unpack(">I4s", file.read(8))
            if size < 8 or position + size > length:
                break
            position += size
            if (previous, kind) == (b"moof", b"mdat"):
                playable = position
            previous = kind
        file.truncate(playable)
    if not playable:
        path.unlink()


class _Sound:
    """One track of the source's sound: copied if players take it in MP4, and otherwise made AAC."""

    def __init__(self, track: Any, container: Any) -> None:
        self.container, codec = container, track.codec_context
        # AAC from a transport stream has its set-up in each packet, where MP4 wants it once.
        self.is_copied = codec.name in PLAYABLE_SOUND and (codec.name != "aac" or bool(codec.extradata))
        if self.is_copied:
            self.stream = container.add_stream_from_template(track)
        else:
            layout = "mono" if codec.channels == 1 else "stereo"
            self.stream = container.add_stream("aac", 48_000, layout=layout)
        self.last_time: int | None = None

    def add(self, packet: Any, start: float) -> None:
        if self.last_time is not None and packet.dts <= self.last_time:
            return  # The muxer refuses time that runs backwards, as it does in a damaged track.
        self.last_time, shift = packet.dts, round(start / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
        if self.is_copied:
            packet.stream = self.stream
            self.container.mux(packet)
            return
        try:
            encoded = [part for samples in packet.decode() for part in self.stream.encode(samples)]
        except av.FFmpegError, ValueError:
            return  # Damaged sound is no reason to lose the pictures.
        self.container.mux(encoded)

    def flush(self) -> None:
        if not self.is_copied:
            self.container.mux(self.stream.encode())


class VideoWriter:
    """H.264 in MP4 at `path`, with the timing, colour tags and sound of `source`, whose `first` frame sets the size."""

    def __init__(self, path: Path, source: Path, first: Frame) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.colours, self.failed = path, _writable(first.colours), False
        self.start, self.last, self.end = first.seconds, -1, first.seconds
        self.container = av.open(str(path.absolute()), "w", format="mp4", container_options=MUXER_OPTIONS)
        self.stream: Any = self.container.add_stream("h264", first.rate, ENCODER_OPTIONS)
        encoder = self.stream.codec_context
        encoder.height, encoder.width = (side + side % 2 for side in first.pixels.shape[:2])
        encoder.pix_fmt, encoder.time_base = "yuv420p", TIME_BASE
        for tag, value in self.colours._asdict().items():
            setattr(encoder, tag, value)

        self.open_files = ExitStack()
        original = self.open_files.enter_context(opened_video(source))
        tracks = [track for track in original.streams.audio if track.codec_context is not None]
        self.sounds = {track.index: _Sound(track, self.container) for track in tracks}
        self.packets = self._sound_packets(original, tracks)
        self.next_packet = next(self.packets, None)

    @staticmethod
    def _sound_packets(original: Any, tracks: list[Any]) -> Iterator[Any]:
        # Where the file is cut short, the reader of its frames says so.
        with suppress(av.FFmpegError):
            if tracks:
                yield from (packet for packet in original.demux(tracks) if None not in (packet.pts, packet.dts))

    def _add_sound(self) -> None:
        """Up to the end of the last frame."""
        while (packet := self.next_packet) is not None and packet.dts * packet.time_base < self.end:
            self.sounds[packet.stream.index].add(packet, self.start)
            self.next_packet = next(self.packets, None)

    def _picture(self, frame: Frame) -> Any:
        height, width = frame.pixels.shape[:2]
        # H.264 needs even sides.
        pixels = cv2.copyMakeBorder(frame.pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        return av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(  # type: ignore[arg-type]
            self.stream.codec_context.width,
            self.stream.codec_context.height,
            "yuv420p",
            dst_colorspace=self.colours.colorspace if self.colours.colorspace in MATRICES else BT601,
            dst_color_range=self.colours.color_range or LIMITED_RANGE,
        )

    def write(self, frame: Frame) -> None:
        picture = self._picture(frame)
        self.last = max(self.last + 1, round((frame.seconds - self.start) / TIME_BASE))
        picture.pts, picture.time_base = self.last, TIME_BASE
        self.end = frame.seconds + float(1 / frame.rate)
        try:
            self.container.mux(self.stream.encode(picture))
            self._add_sound()
        except av.FFmpegError:
            self.failed = True
            raise

    def _head(self) -> bytes:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            return file.read(HEAD_BYTES)
        return b""

    def close(self) -> None:
        head = self._head()
        try:
            with self.open_files, self.container:
                if not self.failed:
                    self.container.mux(self.stream.encode())
                    for sound in self.sounds.values():
                        sound.flush()
                    head = self._head()
        except av.FFmpegError:
            self.failed = True
            raise
        finally:
            if self.failed and self.path.exists():
                _keep_whole_fragments(self.path, head)
