"""The distributions of the draws, against those of torchvision and timm themselves."""

import collections
import itertools
import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from pyrobust import augment
from pyrobust.augment._steps import policies
from tests.augment.common import natively, picture, planar, seeded, torchvision

COUNT = 1000
LEAST_P = 1e-4  # all is seeded, so this is no chance of a flaky run


def both(pipeline, image, count=COUNT):
    """Many results of ours, and as many of theirs."""
    random.seed(0), np.random.seed(0)
    ours = seeded(natively, pipeline, [image] * count)
    copy = image.clone if isinstance(image, torch.Tensor) else image.copy
    return ours, [planar(pipeline(copy())) for _ in range(count)]


def assert_alike(ours, theirs):
    """Each column of two tables of numbers."""
    for a, b in zip(np.array(ours, float).T, np.array(theirs, float).T):
        assert stats.ks_2samp(a.round(4), b.round(4), method="asymp").pvalue > LEAST_P


def assert_same_frequencies(ours, theirs):
    """A rare value that only one side has drawn is pooled with the other rare ones."""
    counts = [collections.Counter(each) for each in (ours, theirs)]
    common = [key for key, n in (counts[0] + counts[1]).items() if n >= 10]
    table = [[count[key] for key in common] for count in counts]
    table = [[*row, len(ours) - sum(row) + 1] for row in table]
    assert len(common) > 1 and stats.chi2_contingency(table)[1] > LEAST_P


def ramps(height=40, width=30):
    """Each pixel's colour says where it was."""
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.dstack([6 * x + 9, 5 * y + 9, x * 0 + 255]).astype(np.uint8))


def probes(image):
    height, width = image.shape[1:]
    rows, columns = [height // 4, height // 2, -height // 4], [width // 4, -width // 4, width // 2]
    return [*image[:2, rows, columns].flatten().tolist(), image[2].float().mean(), height, width]


@pytest.mark.parametrize(
    ("version", "name", "arguments"),
    [
        ("v1", "RandomCrop", {"size": (20, 36), "padding": (1, 2, 0, 5), "pad_if_needed": True}),
        ("v2", "RandomCrop", {"size": (40, 30), "padding": (1, 2, 9, 5)}),
        ("v1", "RandomResizedCrop", {"size": 16, "interpolation": 0}),
        (
            "v1",
            "RandomResizedCrop",
            {"size": 16, "scale": (0.6, 1), "ratio": (0.4, 3), "interpolation": 0},
        ),
        ("v1", "RandomHorizontalFlip", {"p": 0.3}),
        ("v1", "RandomVerticalFlip", {"p": 0.8}),
        ("v1", "RandomRotation", {"degrees": (-10, 80), "expand": True}),
        ("v1", "RandomAffine", {"degrees": 0, "translate": (0.1, 0.3), "scale": (0.7, 1.2)}),
        ("v1", "RandomAffine", {"degrees": (0, 20), "shear": (0, 25, -20, 0)}),
        (
            "v1",
            "ColorJitter",
            {"brightness": 0.6, "contrast": (0.5, 1), "saturation": 2, "hue": 0.1},
        ),
        ("v1", "RandomGrayscale", {"p": 0.3}),
        ("v1", "RandomSolarize", {"threshold": 9, "p": 0.7}),
    ],
)
@pytest.mark.filterwarnings("ignore:Argument 'interpolation'")
def test_a_steps_results_are_distributed_as_torchvisions(version, name, arguments):
    ours, theirs = both(getattr(torchvision(version), name)(**arguments), ramps())
    assert_alike(list(map(probes, ours)), list(map(probes, theirs)))


def test_the_blurs_sigma():
    spot = torch.zeros(1, 9, 9)
    spot[0, 4, 4] = 1
    ours, theirs = both(torchvision().GaussianBlur(5, (0.4, 2)), spot, 400)
    assert_alike(*([[each[0, 4, 4]] for each in results] for results in (ours, theirs)))


def test_jitter_takes_each_order_equally_often():
    amounts = {"brightness": 1.6, "contrast": 0.4, "saturation": 2.5}
    functional, image = torchvision().functional, Image.fromarray(picture(8, 8))
    outcomes = []
    for order in itertools.permutations(amounts):
        result = image
        for name in order:
            result = getattr(functional, f"adjust_{name}")(result, amounts[name])
        outcomes.append(planar(result).numpy().tobytes())
    step = augment.ColorJitter(**{name: (each, each) for name, each in amounts.items()})
    counts = collections.Counter(each.numpy().tobytes() for each in seeded(step, [image] * 600))
    assert set(counts) == set(outcomes) and len(counts) == 6
    assert stats.chisquare(list(counts.values())).pvalue > LEAST_P


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_containers(version):
    t = torchvision(version)
    pads = [t.Pad((1, 0, 0, 0), fill=n) for n in (10, 20, 30)]
    choice = t.RandomChoice([pads[0], t.Compose(pads[1:]), pads[2]], p=[1, 3, 2])
    pipeline = t.Compose([t.RandomApply([choice, pads[0]], 0.7), t.RandomOrder(pads)])
    ours, theirs = both(pipeline, Image.new("L", (1, 1)))
    assert_same_frequencies(*([str(r.tolist()) for r in each] for each in (ours, theirs)))


def erased_box(image):
    rows, columns = (torch.nonzero((image[0] != 9).any(axis)).flatten().tolist() for axis in (1, 0))
    if not rows:
        return [-1] * 6
    return [
        rows[0],
        columns[0],
        len(rows),
        len(columns),
        len(rows) / len(columns),
        len(image[0][image[0] != 9].unique()) > 2,
    ]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("value", [(1, 2, 3), "random"])
def test_torchvisions_erasing(version, value):
    step = torchvision(version).RandomErasing(0.7, (0.05, 0.5), value=value)
    ours, theirs = both(step, torch.full((3, 40, 20), 9.0))
    assert_alike(list(map(erased_box, ours)), list(map(erased_box, theirs)))
    if value != "random":
        assert [set(ours[:, c].unique().tolist()) for c in range(3)] == [{1, 9}, {2, 9}, {3, 9}]


@pytest.mark.parametrize(("mode", "most"), [("pixel", 1), ("rand", 3), ("const", 2)])
def test_timms_erasing(mode, most):
    timm = pytest.importorskip("timm.data.random_erasing")
    step = timm.RandomErasing(0.8, mode=mode, max_count=most, device="cpu")
    ours, theirs = both(step, torch.full((3, 40, 20), 9.0))
    assert_alike(*([[*erased_box(r), r[1].min()] for r in each] for each in (ours, theirs)))


def test_noise_is_normal_and_independent(instruction_set):
    values = seeded(augment.GaussianNoise(0.5, 2, clip=False), torch.zeros(4, 3, 150, 201))
    values = (values.numpy() - 0.5) / 2
    assert stats.kstest(values.ravel(), "norm").pvalue > LEAST_P
    assert abs(values.std() - 1) < 0.005 and 4 < abs(values).max() < 5.4
    for axis in range(4):
        for change in np.positive, np.square:
            pairs = change(values).ravel(), change(np.roll(values, 1, axis)).ravel()
            assert abs(np.corrcoef(*pairs)[0, 1]) < 0.008


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize("level", [0.9, 240])
def test_noise_is_torchvisions(level, clip):
    transforms = torchvision("v2")
    image = torch.full((3, 100, 101), level, dtype=torch.uint8 if level > 1 else torch.float32)
    step = transforms.GaussianNoise(0.02, 0.05, clip)
    ours, theirs = both(step, image, 1)
    assert_alike(ours.numpy().reshape(-1, 1), theirs[0].numpy().reshape(-1, 1))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("AutoAugment", {"policy": policy}) for policy in ("imagenet", "cifar10", "svhn")),
        ("RandAugment", {"num_ops": 1, "magnitude": 14}),
        ("TrivialAugmentWide", {"num_magnitude_bins": 4}),
        ("AugMix", {"severity": 4}),
        ("AugMix", {"all_ops": False, "chain_depth": 2, "mixture_width": 2, "severity": 2}),
    ],
)
def test_policies_draw_torchvisions_operations_and_magnitudes(name, arguments, monkeypatch):
    module, (ours, theirs) = torchvision().autoaugment, ([], [])
    if name == "AutoAugment":
        arguments = {"policy": module.AutoAugmentPolicy(arguments["policy"])}

    def note_theirs(image, operation, magnitude, **_):
        magnitude += operation in ("Brightness", "Color", "Contrast", "Sharpness")
        theirs.append((operation, round(int(magnitude) if "Trans" in operation else magnitude, 4)))
        return image

    monkeypatch.setattr(module, "_apply_op", note_theirs)
    monkeypatch.setattr(policies, "operate", lambda _, op, x, *rest: ours.append((op, round(x, 4))))
    both(getattr(module, name)(**arguments), ramps(), 400 if name == "AugMix" else 1500)
    assert set(ours) == set(theirs)
    assert abs(len(ours) / len(theirs) - 1) < 0.07
    count = min(len(ours), len(theirs))
    assert_same_frequencies(ours[:count], theirs[:count])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_rand_augment_gives_exactly_torchvisions_images(version):
    step = torchvision(version).RandAugment(num_ops=1, magnitude=11, fill=[7, 8, 9])
    ours, theirs = both(step, Image.fromarray(picture()), 300)
    ours, theirs = ({r.numpy().tobytes() for r in each} for each in (ours, theirs))
    assert ours == theirs and len(ours) == 23


def test_augmix_mixes_as_torchvision():
    image = Image.fromarray(picture(20, 24))
    results = both(torchvision().AugMix(severity=6, alpha=0.7), image, 400)
    changes = [[each.float() - planar(image) for each in side] for side in results]
    assert_alike(*([[c.mean(), c.std(), c[0, 0, 0]] for c in side] for side in changes))


@pytest.mark.parametrize(
    "config", ["original", "v0r-mstd0.5", "rand-m7-n2-mstd101-inc1", "rand-m9-n3-mstd2-tweights"]
)
def test_timms_policies_draw_its_operations_and_magnitudes(config, monkeypatch):
    timm = pytest.importorskip("timm.data.auto_augment")
    from pyrobust.augment._steps import timm_policies

    make = timm.rand_augment_transform if "rand" in config else timm.auto_augment_transform
    policy, ours, theirs = make(config, {"translate_const": 9}), [], []
    recipe = augment.convert(policy)
    for op in policy.ops if "rand" in config else itertools.chain(*policy.policy):
        name = timm_policies._OPERATIONS[op.aug_fn.__name__]
        unit = {"translate_x_rel": 30, "translate_y_rel": 40}.get(op.aug_fn.__name__, 1)
        op.aug_fn = lambda image, x=0, name=name, unit=unit, **_: (
            theirs.append((name, x * unit)) or image
        )
    monkeypatch.setattr(timm_policies, "operate", lambda _, op, x, *rest: ours.append((op, x)))
    random.seed(0), np.random.seed(0)
    seeded(recipe, [ramps()] * 2000)
    for image in [ramps()] * 2000:
        policy(image)
    assert abs(len(ours) / len(theirs) - 1) < 0.06
    count = min(len(ours), len(theirs))
    assert_same_frequencies(*([name for name, _ in each[:count]] for each in (ours, theirs)))
    for name in dict(theirs):
        assert_alike(*([[x] for op, x in each if op == name] for each in (ours, theirs)))


def test_each_of_timms_operations_gives_its_image():
    timm = pytest.importorskip("timm.data.auto_augment")
    image = Image.fromarray(picture())
    for name, interpolation in itertools.product(timm.NAME_TO_OP, (Image.BILINEAR, Image.BICUBIC)):
        if name.startswith(("Gaussian", "Desaturate")):
            continue
        settings = {"translate_const": 11, "img_mean": (1, 2, 3), "interpolation": interpolation}
        ours, theirs = both(timm.AutoAugment([[timm.AugmentOp(name, 1, 7, settings)]]), image, 12)
        apart = (ours[:, None].int() - torch.stack(theirs)).abs().flatten(2).amax(2)
        assert apart.amin(0).max() <= 1 and apart.amin(1).max() <= 1, name


def test_random_2d_translation():
    image = ramps(32, 16)
    large = planar(image.resize((18, 36), Image.BILINEAR)).int()
    places = list(itertools.product(range(5), range(3)))
    known = torch.stack(
        [planar(image).int(), *(large[:, y : y + 32, x : x + 16] for y, x in places)]
    )
    results = seeded(augment.Random2DTranslation(32, 16, p=0.6), [image] * COUNT)
    apart, found = (results[:, None].int() - known).abs().flatten(2).amax(2).min(1)
    # It rounds a uniform number, so the ends are half as likely.
    shares = [0.4, *(0.6 * (0.25, 0.125)[y % 4 == 0] * (0.5, 0.25)[x % 2 == 0] for y, x in places)]
    assert apart.max() <= 1
    assert stats.chisquare(found.bincount(), COUNT * np.array(shares)).pvalue > LEAST_P
