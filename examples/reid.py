"""Trains a small re-identification network, and measures its mAP and rank-1.

python examples/reid.py [MARKET1501_ROOT] [--device cuda]

Without a root it uses a synthetic set, in which three files are damaged and one aborts.
"""

import argparse
import tempfile

import synthetic_market
import torch
from torch import nn
from torch.nn import functional

import pyrobust
from pyrobust import datasets, guards, image

P, K = 16, 4  # identities in a batch, and images of each
WIDTH = 128  # of an embedding


def network():
    layers = []
    for before, after in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    stripes = [nn.AdaptiveAvgPool2d((4, 1)), nn.Flatten()]
    return nn.Sequential(*layers, *stripes, nn.Linear(4 * 64, WIDTH), nn.BatchNorm1d(WIDTH))


def triplet_loss(embeddings, margin=0.3):
    """Each image against its hardest match and mismatch. It relies on batches of P x K."""
    distances = torch.cdist(*[functional.normalize(embeddings)] * 2)
    same = torch.block_diag(*torch.ones(P, K, K, dtype=torch.bool, device=distances.device))
    hardest = (distances * same).amax(dim=1) - distances.masked_fill(same, torch.inf).amin(dim=1)
    return functional.relu(hardest + margin).mean()


def make_loader(dataset, args, train, **options):
    """Workers only decode. The whole batch is then transformed on the device."""
    size = (args.height, args.height // 2)
    transform = image.ReIDTransform(size, train=train, padding=args.height // 25)
    return pyrobust.DataLoader(
        dataset,
        num_workers=2,
        collate_fn=pyrobust.ragged("image"),  # DukeMTMC's and MSMT17's images differ in size
        device=args.device,
        batch_transform=lambda batch: batch | {"image": transform(batch["image"])},
        **options,
    )


def train(model, dataset, args):
    loader = make_loader(
        dataset,
        args,
        train=True,
        batch_sampler=datasets.IdentitySampler(dataset.labels, P, K),
        on_error="replace",
        replace_within=dataset.labels,  # by another image of the same person
        persistent_workers=True,
        seed=0,
    )
    classifier = nn.Linear(WIDTH, dataset.num_identities, device=args.device)
    optimizer = torch.optim.Adam([*model.parameters(), *classifier.parameters()], lr=2e-3)
    guards.check_training(model, optimizer)
    for epoch in range(args.epochs):
        total = 0
        for batch in loader:
            embeddings = model(batch["image"])
            loss = functional.cross_entropy(classifier(embeddings), batch["label"])
            loss = loss + triplet_loss(embeddings)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")
    for source, kind in {failure.source: failure.kind for failure in loader.failures}.items():
        print(f"bad sample ({kind}): {source}")


@torch.no_grad()
def embed(model, dataset, args):
    # A skipped or replaced image would silently change the scores.
    loader = make_loader(dataset, args, train=False, batch_size=128, on_error="raise")
    return torch.cat([functional.normalize(model(batch["image"])) for batch in loader]).cpu()


def measure(similarity, query, gallery):
    """mAP and rank-1. Images of the same person from the query's own camera do not count."""
    precisions, firsts = [], []
    for row, identity, camera in zip(similarity, query.identities, query.cameras):
        same = torch.from_numpy(gallery.identities == identity)
        counted = ~(same & torch.from_numpy(gallery.cameras == camera))
        ranks = same[counted][row[counted].argsort(descending=True)].nonzero()[:, 0] + 1
        if len(ranks):
            precisions.append((torch.arange(1, len(ranks) + 1) / ranks).mean().item())
            firsts.append(ranks[0].item() == 1)
    return sum(precisions) / len(precisions), sum(firsts) / len(firsts)


def run(root, training_set, args):
    query, gallery = (datasets.Market1501(root, split) for split in ("query", "gallery"))
    model = network().to(args.device)

    def evaluate(when):
        model.eval()
        similarity = embed(model, query, args) @ embed(model, gallery, args).T
        model.train()
        mean_precision, first = measure(similarity, query, gallery)
        print(f"{when} training: mAP {mean_precision:.1%}, rank-1 {first:.1%}")

    evaluate("before")
    train(model, training_set, args)
    evaluate("after")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", nargs="?", help="Market-1501, DukeMTMC-reID or MSMT17")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--height", type=int, default=128, help="of the network's input")
    args = parser.parse_args(arguments)
    torch.manual_seed(0)
    if args.root:
        return run(args.root, datasets.Market1501(args.root), args)
    print("The data are synthetic, so the scores say nothing about real people.")
    with tempfile.TemporaryDirectory() as root:
        synthetic_market.write(root)
        run(root, synthetic_market.Faulty(root), args)


if __name__ == "__main__":
    main()
