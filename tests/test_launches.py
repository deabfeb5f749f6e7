"""What an accelerator would be asked to do, counted on meta tensors, which make an accelerator's choices."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_det.configuration.instantiating import make_loss
from lightning_det.ops import deformable
from tests.support import config_of, detector_of
from tests.test_losses import scattered

OWN_KERNELS = {"deform_conv": deformable.convolve_rows, "deform_conv_backward": deformable.convolve_rows_backward}
# These only name memory.
WITHOUT_WORK = ("_unsafe_view", "empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "lift_fresh")


class Counter(TorchDispatchMode):
    """Counts the operator calls that compute on the device, inside the deformable kernel too, and their bytes."""

    def __init__(self):
        super().__init__()
        self.calls = self.bytes = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.overloadpacket.__name__
        if name in OWN_KERNELS:
            with self:
                return OWN_KERNELS[name](*arguments)
        result = operator(*arguments, **options or {})
        written = [item for item in tree_leaves(result) if isinstance(item, torch.Tensor) and item.is_meta]
        if written and not operator.is_view and name not in WITHOUT_WORK:
            self.calls += 1
            self.bytes += sum(tensor.numel() * tensor.element_size() for tensor in written)
        return result


def backward_bytes(batch):
    """Of one P2 layer of SMT-YOLOv5s at 640 px."""
    shapes = (batch, 128, 160, 160), (batch, 18, 160, 160), (batch, 9, 160, 160), (128, 128, 3, 3)
    output = deformable.deform_conv(*(torch.empty(shape, device="meta", requires_grad=True) for shape in shapes))
    with Counter() as counter:
        output.backward(torch.empty_like(output))
    return counter.bytes


def test_the_deformable_backward_writes_in_proportion_to_the_batch():
    small, large = backward_bytes(8), backward_bytes(32)
    print(f"{small / 1e9:.2f} GB at batch 8, {large / 1e9:.2f} GB at batch 32")
    assert 3.9 < large / small < 4.1


def test_an_smt_step_makes_at_most_4000_calls():
    detector = detector_of("+experiment=smt_yolov5").to("meta", memory_format=torch.channels_last)
    loss = make_loss(config_of("+experiment=smt_yolov5")["loss"], detector)
    images, targets = torch.empty(8, 3, 640, 640, dtype=torch.uint8, device="meta"), scattered(800, 640, 8)
    # The first step also makes the tables that depend only on shapes.
    for _ in range(2):
        detector.zero_grad()
        with Counter() as counter:
            sum(loss(detector(images), targets).values()).backward()
    print(counter.calls, "calls")
    assert 1000 < counter.calls <= 4000
