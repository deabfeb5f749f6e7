"""How the camera moved between frames, from the ground's own texture."""

import math

import cv2
import numpy as np

from lightning_det.ops.letterbox import resize

WORKING_SIZE = 512
GRID = (12, 8)
FLOW = {"winSize": (15, 15), "maxLevel": 3, "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)}
# In pixels of the working size.
AGREEMENT = 1.0
FEWEST_POINTS = 12
# Perspective needs this share of the grid to agree. Fewer points may lie in one corner, and say little of the rest.
PERSPECTIVE_SHARE = 0.4
LARGEST_ZOOM = 2


def moved_points(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """[..., 2] under a 3 x 3 homography. What passes behind the camera ends up very far away."""
    moved = points @ motion[:, :2].T + motion[:, 2]
    return moved[..., :2] / np.maximum(moved[..., 2:], 1e-6)


def _fit(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray | None, int]:
    """The motion that most pairs of points agree on, and how many do. Moving objects are outvoted."""
    if len(before) < FEWEST_POINTS:
        return None, 0
    motion, agree = cv2.findHomography(before, after, cv2.RANSAC, AGREEMENT, maxIters=200)
    if motion is None or agree.sum() < PERSPECTIVE_SHARE * GRID[0] * GRID[1]:
        similarity, agree = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=AGREEMENT)
        motion = None if similarity is None else np.vstack([similarity, (0, 0, 1)])
    if motion is None or agree.sum() < FEWEST_POINTS:
        return None, 0
    is_plausible = LARGEST_ZOOM**-2 < np.linalg.det(motion[:2, :2]) < LARGEST_ZOOM**2
    return (motion, int(agree.sum())) if is_plausible else (None, 0)


def _by_flow(before: np.ndarray, after: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray | None, int]:
    height, width = before.shape
    x, y = (np.linspace(0.06, 0.94, count) * side for count, side in zip(GRID, (width, height), strict=True))
    points = np.stack(np.meshgrid(x, y), 2).reshape(-1, 2).astype(np.float32)
    expected = moved_points(points, guess).astype(np.float32)
    found, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        before, after, points, expected, flags=cv2.OPTFLOW_USE_INITIAL_FLOW, **FLOW
    )
    followed = status.ravel() > 0
    return _fit(points[followed], found[followed])


def _by_features(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray | None, int]:
    """Slower than flow, but finds a jump or a turn of any size."""
    detector = cv2.ORB.create(600, edgeThreshold=16, patchSize=15, fastThreshold=10)
    (first, first_codes), (second, second_codes) = (detector.detectAndCompute(grey, None) for grey in (before, after))
    if first_codes is None or second_codes is None:
        return None, 0
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first_codes, second_codes)
    pairs = np.array([(first[match.queryIdx].pt, second[match.trainIdx].pt) for match in matches], np.float32)
    return _fit(*pairs.reshape(-1, 2, 2).swapaxes(0, 1).copy())


class Camera:
    """Give `motion_to` each frame in turn."""

    def __init__(self) -> None:
        self.previous: np.ndarray | None = None
        self.last_motion = np.eye(3)

    def motion_to(self, frame: np.ndarray) -> np.ndarray:
        """The homography from the last frame's pixels to this one's. Featureless ground gives no motion."""
        height, width = frame.shape[:2]
        # Halving is the cheapest way to shrink, so the frame is halved until it fits.
        halvings = max(0, math.ceil(math.log2(max(width, height) / WORKING_SIZE)))
        size = max(1, width >> halvings), max(1, height >> halvings)
        before, self.previous = self.previous, resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), *size)
        if before is None or before.shape != self.previous.shape:
            return np.eye(3)
        estimates = [_by_flow(before, self.previous, self.last_motion)]
        if estimates[0][1] < PERSPECTIVE_SHARE * GRID[0] * GRID[1]:
            estimates.append(_by_features(before, self.previous))
            if (guess := estimates[-1][0]) is not None:
                estimates.append(_by_flow(before, self.previous, guess))
        motion, _ = max(estimates, key=lambda estimate: estimate[1])
        self.last_motion = np.eye(3) if motion is None else motion
        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        to_small = np.array([[size[0] / width, 0, -0.5], [0, size[1] / height, -0.5], [0, 0, 1]])
        return np.linalg.inv(to_small) @ self.last_motion @ to_small
