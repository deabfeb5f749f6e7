import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest

from lightning_det.data.demo import draw_scene
from lightning_det.inference.video import read_frames
from lightning_det.inference.video_writer import VideoWriter
from tests.support import TRAINED, program, read_json

SCENE = draw_scene(np.random.default_rng(100))[0]
TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def write_clip(path, frames, options=None, sound=None, tags=None, matrix="ITU601"):
    """At ten frames a second, with a tone of 440 Hz in the codec `sound`."""
    frames = list(frames)
    with av.open(str(path), "w") as container:
        height, width = frames[0].shape[:2]
        video = container.add_stream("h264", 10, {"crf": "10", **(options or {})}, width=width, height=height)
        for tag, value in zip(TAGS, tags or (), strict=False):
            setattr(video.codec_context, tag, value)
        audio = sound and container.add_stream(sound, 48_000, layout="mono")
        for index, pixels in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            picture = picture.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=tags[1] if tags else 1)
            picture.pts = index
            container.mux(video.encode(picture))
            if audio:
                tone = 9000 * np.sin(2 * np.pi * 440 * np.arange(4800) / 48_000)
                samples = av.AudioFrame.from_ndarray(tone.astype(np.int16)[None], "s16", "mono")
                samples.sample_rate, samples.pts = 48_000, 4800 * index
                container.mux(audio.encode(samples))
        container.mux(video.encode())
        if audio:
            container.mux(audio.encode())


def zero_packet(path, shown_as):
    with av.open(str(path)) as container:
        packets = sorted((packet.pts, packet.pos, packet.size) for packet in container.demux(video=0) if packet.size)
    with open(path, "r+b") as file:
        file.seek(packets[shown_as][1])
        file.write(bytes(packets[shown_as][2]))


def frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_a_bad_frame_costs_that_frame_alone(cli):
    write_clip("clip.mp4", [SCENE] * 30, {"g": "10", "bf": "0"})
    zero_packet("clip.mp4", 15)
    assert "skipped.txt" in cli("predict", f"checkpoint={TRAINED}", "source=clip.mp4", "output_dir=out")
    expected = [number for number in range(30) if number != 15]
    assert [item["frame"] for item in read_json("out/detections.json")] == expected
    assert Path("out/skipped.txt").read_text() == "clip.mp4: frame 15 is damaged.\n"
    assert frame_times("out/annotated/clip.mp4") == pytest.approx(np.divide(expected, 10))


@pytest.mark.parametrize("bad", [0, 10, 13, 14, 29])
def test_frames_keep_their_numbers_after_damage_among_reordered_frames(bad):
    shades = [np.full((64, 64, 3), 8 * number, np.uint8) for number in range(30)]
    write_clip("clip.mp4", shades, {"g": "10", "bf": "3", "b_strategy": "0", "sc_threshold": "0"})
    zero_packet("clip.mp4", bad)
    problems = []
    frames = list(read_frames(Path("clip.mp4"), problems.append))
    assert [frame.number for frame in frames] == [round(10 * frame.seconds) for frame in frames]
    assert len(frames) >= 20 and len(frames) + len(problems) == 30 and f"frame {bad} is" in " ".join(map(str, problems))


@pytest.mark.parametrize(
    ("tags", "matrix"),
    [((1, 1, 1, 1), "ITU709"), ((1, 2, 1, 13), "ITU709"), ((9, 1, 9, 18), "BT2020"), (None, "ITU601")],
)
def test_the_copy_keeps_its_colours_and_their_tags(tags, matrix, cli):
    write_clip("clip.mp4", [np.full((64, 64, 3), (30, 200, 60), np.uint8)] * 3, tags=tags, matrix=matrix)
    assert np.abs(next(read_frames(Path("clip.mp4"), print)).pixels[32, 32] - np.array((30, 200, 60))).max() <= 3
    cli("predict", f"checkpoint={TRAINED}", "source=clip.mp4", "confidence=1", "output_dir=out")
    seen = []
    for path in ("clip.mp4", "out/annotated/clip.mp4"):
        with av.open(path) as container:
            planes = [
                int(np.median(np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, :16]))
                for plane in next(container.decode(video=0)).planes
            ]
            seen.append((planes, [getattr(container.streams.video[0].codec_context, tag) for tag in TAGS]))
    assert seen[1][0] == pytest.approx(seen[0][0], abs=2) and seen[1][1] == seen[0][1]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "aac"), ("a.ts", "aac"), ("a.mov", "pcm_s16le"), ("a.mkv", "libopus"), ("a.avi", "mp3")],
)
def test_the_copy_keeps_its_sound(name, codec, cli):
    write_clip(name, [SCENE] * 25, sound=codec)
    cli("predict", f"checkpoint={TRAINED}", f"source={name}", "output_dir=out")
    (copy,) = Path("out/annotated").iterdir()
    with av.open(str(copy)) as container:
        assert container.streams.video[0].frames == 25
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    pitch = np.fft.rfftfreq(len(samples), 1 / 48_000)[np.abs(np.fft.rfft(samples)).argmax()]
    assert len(samples) / 48_000 == pytest.approx(2.5, abs=0.15) and pitch == pytest.approx(440, abs=2)
    assert frames[0].time == pytest.approx(frame_times(copy)[0], abs=0.11)


def test_a_video_in_rgb_gets_a_matrix_and_its_tag(cli):
    with av.open("rgb.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=33, height=33, pix_fmt="bgr0")
        stream.codec_context.colorspace, stream.codec_context.color_range = 0, 2
        picture = av.VideoFrame.from_ndarray(np.full((33, 33, 3), (30, 200, 60), np.uint8), format="rgb24")
        container.mux([*stream.encode(picture), *stream.encode()])
    cli("predict", f"checkpoint={TRAINED}", "source=rgb.mkv", "confidence=1", "output_dir=out")
    (frame,) = read_frames(Path("out/annotated/rgb.mkv.mp4"), print)
    assert frame.colours[:2] == (5, 1) and frame.pixels[9, 9] == pytest.approx([30, 200, 60], abs=3)


def test_sixteen_bit_grey_video_is_stretched():
    counts = np.full((32, 32), 7400, np.uint16)
    counts[:16] = 7600
    with av.open("thermal.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=32, height=32, pix_fmt="gray16le")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(counts, format="gray16le")), *stream.encode()])
    (frame,) = read_frames(Path("thermal.mkv"), print)
    assert frame.pixels[[0, -1], 0].tolist() == [[255] * 3, [0] * 3]


def test_a_copy_keeps_its_last_frame_wherever_in_a_second_it_ends():
    write_clip("clip.mp4", [np.roll(SCENE[:64, :64], shift, 1) for shift in range(24)], sound="aac")
    frames = list(read_frames(Path("clip.mp4"), print))
    for count in range(1, len(frames)):
        with closing(VideoWriter(Path("copy.mp4"), Path("clip.mp4"), frames[0])) as copy:
            for frame in frames[:count]:
                copy.write(frame)
        assert len(frame_times("copy.mp4")) == count


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "long.mp4"
    write_clip(path, (np.roll(SCENE, 3 * shift, 1) for shift in range(4000)), {"preset": "ultrafast"}, "aac")
    return path


def finished_frames(folder):
    numbers = [item["frame"] for item in read_json(f"{folder}/detections.json")]
    assert numbers == list(range(len(numbers))) and len(numbers) < 4000 and Path(folder, "unfinished.txt").exists()
    return len(numbers)


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGKILL"])
def test_a_signal_leaves_valid_json_and_a_video_that_plays(name, long_clip, cli):
    words = "predict", f"checkpoint={TRAINED}", "output_dir=out"
    number = getattr(signal, name)
    # A shell's background jobs start with SIGINT ignored.
    with subprocess.Popen(
        program(*words, f"source={long_clip}"), preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        results = Path("out/detections.json")
        while process.poll() is None and not (results.exists() and results.read_text().count("\n") > 100):
            time.sleep(0.02)
        process.send_signal(number)
    assert process.returncode == (-number if name == "SIGKILL" else 128 + number)
    frames, played = finished_frames("out"), len(frame_times("out/annotated/long.mp4"))
    assert frames >= 99 and (played > frames - 60 if name == "SIGKILL" else played == frames)

    write_clip("short.mp4", [SCENE] * 2)
    cli(*words, "source=short.mp4")
    assert sorted(path.name for path in Path("out").rglob("[!.]*.*") if ".lightning-det" not in path.parts) == [
        "counts.csv",
        "detections.json",
        "short.mp4",
    ]


@posix_only
@pytest.mark.parametrize(
    "options", [["confidence=0.99"], ["confidence=0.02", "formats=[csv,coco]"]], ids=["video", "json"]
)
def test_a_full_disk_leaves_valid_json_and_a_video_that_plays(options, long_clip):
    """A limit on the size of files stands in for the disk. It is reached first by the video, or by the JSON."""
    import resource

    result = subprocess.run(
        program("predict", f"checkpoint={TRAINED}", f"source={long_clip}", "output_dir=out", *options),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr and "first" in result.stderr, result.stderr
    assert len(frame_times("out/annotated/long.mp4")) > max(0, finished_frames("out") - 60)
    if len(options) > 1:
        assert read_json("out/coco_results.json")
        assert {line.count(",") for line in Path("out/detections.csv").read_text().splitlines()} == {8}
