"""Add up batches of encoded events, with one Ray task for each batch."""

import ray

from events.event_pb2 import Event


def total(batch: list[bytes]) -> int:
    return sum(Event.FromString(encoded).cents for encoded in batch)


if __name__ == "__main__":
    batches = [[Event(user="ada", cents=cents).SerializeToString()] * 10 for cents in range(4)]
    print(sum(ray.get([ray.remote(total).remote(batch) for batch in batches])))
