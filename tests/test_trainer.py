import copy

import pytest
import tiny
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import model
from model.padding import pad_rows
from trainer import FasterRCNNTrainer

pytestmark = pytest.mark.usefixtures("narrow")


@pytest.mark.parametrize(("use_adam", "clip_norm"), [(False, 0), (False, 0.5), (True, 0)])
def test_steps_equal_torchs_optimisers(monkeypatch, use_adam, clip_norm):
    monkeypatch.setattr(model.ops.portable, "CPU_CHUNK", 1000)
    ours = tiny.trainer_without_sampling(
        tiny.network(), lr=1e-3, weight_decay=0.1, use_adam=use_adam, clip_norm=clip_norm
    )
    theirs = copy.deepcopy(ours)
    groups = [
        {"params": [p], "lr": 2e-3, "weight_decay": 0}
        if "bias" in name
        else {"params": [p], "lr": 1e-3, "weight_decay": 0.1}
        for name, p in theirs.named_parameters()
        if p.requires_grad
    ]
    optimizer = torch.optim.Adam(groups) if use_adam else torch.optim.SGD(groups, momentum=0.9)
    for step in range(3):
        optimizer.zero_grad()
        torch.manual_seed(step)  # the sample's order decides the last bits, which Adam magnifies
        expected = theirs(*tiny.example(step))
        expected.total_loss.backward()
        if clip_norm:
            assert torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip_norm) > clip_norm
        optimizer.step()
        torch.manual_seed(step)
        assert_close(ours.train_step(*tiny.example(step)), expected)
    assert_close(ours.faster_rcnn.state_dict(), theirs.faster_rcnn.state_dict())


@pytest.mark.parametrize("seed", range(3))
def test_losses_and_gradients_do_not_depend_on_padding_or_batch_mates(seed):
    trainer = tiny.trainer_without_sampling(tiny.network(seed))
    weights = [p for p in trainer.parameters() if p.requires_grad]
    examples = [tiny.example(seed, (77 + seed, 130), boxes=1), tiny.example(seed + 9, (125, 83 + seed), boxes=5)]
    alone = torch.stack([torch.stack(trainer(*example)) for example in examples]).mean(0)

    sizes = [imgs.shape[2:] for imgs, _, _ in examples]
    imgs = torch.cat([F.pad(x, (0, 160 - x.shape[3], 0, 128 - x.shape[2]), value=7) for x, _, _ in examples])
    bboxes = torch.cat([pad_rows(bbox, 8, torch.nan) for _, bbox, _ in examples])
    labels = torch.cat([pad_rows(label, 8, -1) for _, _, label in examples])
    together = torch.stack(trainer(imgs, bboxes, labels, 1.0, sizes))
    assert_close(together, alone)
    assert_close(
        torch.autograd.grad(together[-1], weights), torch.autograd.grad(alone[-1], weights), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("size", [(96, 128), (12, 12), (20, 1000)])
def test_an_image_with_no_boxes_trains_as_background(size):
    losses = FasterRCNNTrainer(tiny.network()).train_step(*tiny.example(size=size, boxes=0))
    assert losses.rpn_loc_loss == losses.roi_loc_loss == 0
    assert losses.total_loss.isfinite() and (losses.total_loss > 0) == (size != (12, 12))


@pytest.mark.parametrize(("precision", "use_adam"), [("fp32", False), ("bf16", False), ("bf16", True), ("fp16", False)])
def test_a_step_that_is_not_finite_changes_nothing(precision, use_adam):
    spoiled, clean = (tiny.trainer_without_sampling(tiny.network(0, precision), use_adam=use_adam) for _ in range(2))
    imgs, bboxes, labels = tiny.example()
    assert not spoiled.train_step(imgs * torch.nan, bboxes, labels).total_loss.isfinite()
    assert spoiled.optimizer.skipped_in_a_row == 1
    if precision == "fp16":
        assert spoiled.optimizer.loss_scale == clean.optimizer.loss_scale.div_(2) == 512
    torch.manual_seed(0)  # the sample's order decides the last bits
    losses = spoiled.train_step(imgs, bboxes, labels)
    torch.manual_seed(0)
    assert_close(losses, clean.train_step(imgs, bboxes, labels), atol=0, rtol=0)
    assert_close(spoiled.faster_rcnn.state_dict(), clean.faster_rcnn.state_dict(), atol=0, rtol=0)
    assert spoiled.optimizer.skipped_in_a_row == 0
    assert spoiled.get_meter_data()["total_loss"] == losses.total_loss.item()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_takes_nearly_the_same_step(precision):
    start, changes = tiny.network().head.score.weight, []
    for net in (tiny.network(), tiny.network(precision=precision)):
        net.predict([tiny.picture()])  # whatever this caches must follow the step
        tiny.trainer_without_sampling(net).train_step(*tiny.example())
        changes.append(net.head.score.weight - start)
        assert_close(net.predict([tiny.picture()]), copy.deepcopy(net).predict([tiny.picture()]))
    assert (changes[0] - changes[1]).norm() < 0.15 * changes[0].norm()


def test_meters_count_the_samples():
    trainer = FasterRCNNTrainer(tiny.network())
    losses = [trainer.train_step(*tiny.example(seed, (160, 200))) for seed in range(2)]
    assert trainer.get_meter_data()["roi_cls_loss"] == pytest.approx(sum(one.roi_cls_loss for one in losses).item() / 2)
    assert [matrix.sum() for matrix in trainer.meters.confusion()] == [2 * 256, 2 * 128]
    trainer.reset_meters()
    assert trainer.meters.confusion()[1].sum() == 0


def test_a_saved_trainer_goes_on_as_it_would_have(tmp_path):
    first, second = (tiny.trainer_without_sampling(tiny.network(seed, "bf16")) for seed in range(2))
    for trainer in (first, second):
        trainer.train_step(*tiny.example())
    first.optimizer.lr = 0.01
    first.save(tmp_path / "state.pt", save_optimizer=True)
    second.load(tmp_path / "state.pt")
    for trainer in (first, second):
        torch.manual_seed(0)
        trainer.train_step(*tiny.example(1))
    assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_bad_arguments_are_named():
    trainer, (imgs, bboxes, labels) = FasterRCNNTrainer(tiny.network()), tiny.example()
    with pytest.raises(ValueError, match=r"labels must lie in 0\.\.2"):
        trainer.train_step(imgs, bboxes, labels + 3)
    with pytest.raises(ValueError, match="normalised floats"):
        trainer.train_step(imgs.byte(), bboxes, labels)
    with pytest.raises(ValueError, match=r"\(N, G, 4\)"):
        trainer.train_step(imgs, bboxes[0], labels[0])


def test_buffers_are_guarded_too():
    net = tiny.network()
    net.extractor.insert(1, torch.nn.BatchNorm2d(8))
    trainer, (imgs, bboxes, labels) = FasterRCNNTrainer(net), tiny.example()
    trainer.train_step(imgs, bboxes, labels)
    before = copy.deepcopy(net.state_dict())
    assert before["extractor.1.running_mean"].any()
    trainer.train_step(imgs * torch.nan, bboxes, labels)
    assert_close(net.state_dict(), before, atol=0, rtol=0)


SCHEDULERS = {
    "cosine": lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4),
    "one cycle": lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.01, 0.02], total_steps=10),
}


@pytest.mark.filterwarnings("error:.*lr_scheduler.step")
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("own_backward", [False, True])
def test_torchs_schedulers_drive_the_optimiser(scheduler, own_backward):
    ours, theirs = (tiny.trainer_without_sampling(tiny.network(), lr=0.01) for _ in range(2))
    groups = [[p for name, p in theirs.named_parameters() if name.endswith(kind)] for kind in ("weight", "bias")]
    optimizer = torch.optim.SGD(
        [{"params": groups[0], "weight_decay": 5e-4}, {"params": groups[1], "lr": 0.02}], lr=0.01, momentum=0.9
    )
    for trainer, stepper in ((ours, ours.optimizer), (theirs, optimizer)):
        schedule = SCHEDULERS[scheduler](stepper)
        for step in range(3):
            if own_backward or trainer is theirs:
                stepper.zero_grad()
                trainer(*tiny.example(step)).total_loss.backward()
                stepper.step()
            else:
                trainer.train_step(*tiny.example(step))
            schedule.step()
    assert ours.optimizer.lr == optimizer.param_groups[0]["lr"] != 0.01
    assert_close(ours.faster_rcnn.state_dict(), theirs.faster_rcnn.state_dict(), atol=1e-4, rtol=1e-3)


def test_a_new_head_is_taken_up_by_the_same_trainer():
    trainer = FasterRCNNTrainer(net := tiny.network())
    trainer.train_step(*tiny.example())
    net.head = model.VGG16RoIHead(7, 7, 1 / 16, net.head.classifier)
    before = net.head.score.weight.clone()
    trainer.train_step(*tiny.example())
    assert not torch.equal(net.head.score.weight, before) and trainer.meters.confusion()[1].shape == (7, 7)
