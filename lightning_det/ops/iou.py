"""Intersection over union and its variants."""

import math

import torch
from torch import Tensor

IOU_KINDS = ("iou", "giou", "diou", "ciou")
EPS = 1e-7


def paired_iou(first: Tensor, second: Tensor, kind: str = "iou") -> Tensor:
    """Overlap of boxes that broadcast against each other, always in fp32."""
    ax1, ay1, ax2, ay2 = first.float().unbind(-1)
    bx1, by1, bx2, by2 = second.float().unbind(-1)
    aw, ah, bw, bh = ax2 - ax1, ay2 - ay1, bx2 - bx1, by2 - by1
    shared_w, shared_h = ax2.minimum(bx2) - ax1.maximum(bx1), ay2.minimum(by2) - ay1.maximum(by1)
    intersection = shared_w.clamp(min=0) * shared_h.clamp(min=0)
    union = aw * ah + bw * bh - intersection + EPS
    iou = intersection / union
    if kind == "iou":
        return iou
    hull_w, hull_h = aw + bw - shared_w, ah + bh - shared_h
    if kind == "giou":
        hull = hull_w * hull_h + EPS
        return iou - (hull - union) / hull
    distance = ((ax1 + ax2 - bx1 - bx2).square() + (ay1 + ay2 - by1 - by2).square()) / 4
    diou = iou - distance / (hull_w.square() + hull_h.square() + EPS)
    if kind == "diou":
        return diou
    aspect = (torch.atan(aw / (ah + EPS)) - torch.atan(bw / (bh + EPS))).square() * (4 / math.pi**2)
    return diou - aspect * (aspect / (aspect - iou + (1 + EPS))).detach()
