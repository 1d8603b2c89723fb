"""Embed the column `text` of a CSV file with Ray Data, and write the rows as Parquet."""

import argparse
import csv

import ray.data


class AddVectors:
    def __init__(self, folder: str) -> None:
        from embedder.model import Model  # Only a worker needs ONNX Runtime.

        self.model = Model(folder)

    def __call__(self, batch: dict) -> dict:
        return {**batch, "vector": self.model.embed(list(batch["text"]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--output", required=True, help="a folder; in a cluster, use shared storage such as s3://")
    parser.add_argument("--model", default="/opt/models/minilm")
    parser.add_argument("--limit", type=int, help="the number of rows to take")
    arguments = parser.parse_args()

    with open(arguments.source, newline="", encoding="utf-8") as source:
        rows = list(csv.DictReader(source))[: arguments.limit]
    dataset = ray.data.from_items(rows, override_num_blocks=1)
    # Fractions of a CPU let both steps run side by side on a small node.
    embedded = dataset.map_batches(
        AddVectors, fn_constructor_args=[arguments.model], batch_size=32, concurrency=1, num_cpus=0.5
    )
    embedded.write_parquet(arguments.output, ray_remote_args={"num_cpus": 0.25})
    print(f"Embedded {len(rows)} rows.")
