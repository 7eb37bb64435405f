"""A frame as the network sees it: undistorted, fitted to a size, perhaps mirrored."""

import cv2
import numpy as np
from PIL import Image

from common import UserError
from methods.mvsplat.scene import Frame

MIRROR = np.diag([-1.0, 1, 1, 1])


def undistorted(frame: Frame, where: str) -> np.ndarray:
    """The image of a pinhole camera with the same K."""
    image = frame.read()
    height, width = image.shape[:2]
    if frame.aspect and abs(width / height / frame.aspect - 1) > 0.02:
        raise UserError(
            f"{where}: image {frame.number} is {width}x{height}, but its camera has the aspect "
            f"{frame.aspect:.3g}; was it turned or cropped afterwards?"
        )
    if not (any(frame.distortion) or frame.fisheye):
        return image
    K = frame.K * [[width], [height], [1]] - [
        [0, 0, 0.5],
        [0, 0, 0.5],
        [0, 0, 0],
    ]  # OpenCV's pixels
    build = cv2.fisheye.initUndistortRectifyMap if frame.fisheye else cv2.initUndistortRectifyMap
    x, y = build(K, np.array(frame.distortion, float), np.eye(3), K, (width, height), cv2.CV_32FC1)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def fitted(
    image: np.ndarray, K: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Resize until it just covers (height, width), and cut out the middle."""
    zoom = max(wanted / side for wanted, side in zip(size, image.shape, strict=False))
    covering = round(image.shape[1] * zoom), round(image.shape[0] * zoom)
    return cropped(
        np.asarray(Image.fromarray(image).resize(covering, Image.Resampling.LANCZOS)), K, size
    )


def cropped(
    image: np.ndarray, K: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """As for the published weights, a central principal point stays so, to within half a pixel."""
    (height, width), (rows, columns) = image.shape[:2], size
    top, left = (height - rows) // 2, (width - columns) // 2
    zoom = np.array([width / columns, height / rows])
    K = K * [[zoom[0]], [zoom[1]], [1]]
    K[:2, 2] += (1 - zoom) / 2
    return image[top : top + rows, left : left + columns], K


def mirrored(image: np.ndarray, cam_to_world: np.ndarray, K: np.ndarray) -> tuple[np.ndarray, ...]:
    K = K.copy()
    K[0, 2] = 1 - K[0, 2]
    return image[:, ::-1], MIRROR @ cam_to_world @ MIRROR, K
